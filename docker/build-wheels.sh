#!/bin/sh
# Usage: build-wheels.sh cpu|gpu, in the source folder. Leaves the trainer, Horovod and the fused
# CPU kernels in /wheels. Horovod is compiled only if /var/cache/trainer holds no wheel for
# this TensorFlow and MPI.
set -eu
export TRAINER_CACHE=/var/cache/trainer
pip wheel --no-deps --wheel-dir /wheels .
pip install --no-deps /wheels/trainer-*.whl
case $1 in
  cpu) trainer install-horovod ;;
  gpu) HOROVOD_CUDA_HOME=/usr/local/cuda HOROVOD_NCCL_HOME=/usr/local/nccl \
    trainer install-horovod --nccl ;;
esac
version=$(python -c 'from importlib.metadata import version; print(version("horovod"))')
cp "$TRAINER_CACHE"/horovod/*/horovod-"$version"-*.whl /wheels/
cp -r "$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/trainer_kernels" /wheels/
