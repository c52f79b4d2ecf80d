#!/bin/bash
# Train under Slurm, in as many time slices as it takes:
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 jobs/train.sbatch \
#     --config job.yaml --precision auto
#
# What follows the script's name goes to `trainer train`. Submit it from the environment that has
# the trainer, and give an --output that every node can reach. Options given to sbatch win over
# those below. Start one task for each GPU, and let all of a node's tasks see all of its GPUs.
#
#SBATCH --job-name=trainer
#SBATCH --cpus-per-task=3
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

for word in "$@"; do
  if [ "$word" = --overwrite ]; then
    echo "error: --overwrite would discard the run again at each requeue. Remove it." >&2
    exit 2
  fi
done

# Slurm warns this script five minutes before the time limit. scancel passes that on to the tasks
# themselves, which then save; srun, given SIGTERM, would kill them.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  python -m trainer train --threads "$SLURM_CPUS_PER_TASK" "$@" &
ranks=$!
# A signal ends the first wait early. Bash keeps the status for the last.
while kill -0 "$ranks" 2> /dev/null; do wait "$ranks"; done
wait "$ranks"
status=$?

# 2 means wrong settings or data, which another try cannot mend.
if $out_of_time && [ "$status" != 0 ] && [ "$status" != 2 ]; then
  echo "The time limit is near: requeueing job $SLURM_JOB_ID, which will resume." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
