#!/bin/sh
# Usage: install-wheels.sh cpu|gpu. Installs /wheels, and fails unless Horovod and the kernels load
# without the build stage's libraries, and Horovod has what a job needs.
set -eu
pip install --no-cache-dir --no-deps /wheels/*.whl
cp -r /wheels/trainer_kernels "$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"
python -I - "$1" <<'PYTHON'
import sys

import horovod.tensorflow as hvd

from trainer.nn.fused import kernels

kernels()
print(f"Horovod has MPI: {bool(hvd.mpi_built())}, NCCL: {bool(hvd.nccl_built())}")
sys.exit(not hvd.mpi_built() or (sys.argv[1] == "gpu" and not hvd.nccl_built()))
PYTHON
