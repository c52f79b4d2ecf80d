#!/bin/sh
# Usage: install-wheels.sh cpu|gpu. Installs /wheels, and fails unless Horovod loads without the
# build stage's libraries and has what a job needs.
set -eu
pip install --no-cache-dir --no-deps /wheels/*.whl
python - "$1" <<'PYTHON'
import sys

import horovod.tensorflow as hvd

print(f"Horovod has MPI: {bool(hvd.mpi_built())}, NCCL: {bool(hvd.nccl_built())}")
sys.exit(not hvd.mpi_built() or (sys.argv[1] == "gpu" and not hvd.nccl_built()))
PYTHON
