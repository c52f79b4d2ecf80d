#!/bin/sh
# Usage: install-compilers.sh cpu|gpu. For the build stages only: none of this reaches the image.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
  cmake g++ libopenmpi-dev make python3-dev
[ "$1" = gpu ] || exit 0

micromamba create --yes --prefix /opt/conda-cuda --override-channels --channel conda-forge \
  cuda-version=12 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static
micromamba clean --all --yes

# CMake wants bin, include and lib64 side by side. NCCL is the copy that the image runs with.
mkdir -p /usr/local/cuda /usr/local/nccl/lib
ln -s /opt/conda-cuda/bin /opt/conda-cuda/nvvm /opt/conda-cuda/targets /usr/local/cuda/
ln -s /opt/conda-cuda/targets/*/include /usr/local/cuda/include
ln -s /opt/conda-cuda/targets/*/lib /usr/local/cuda/lib64
nccl=$(echo /opt/trainer/lib/python3*/site-packages/nvidia/nccl)
ln -s "$nccl/include" /usr/local/nccl/include
ln -s "$nccl/lib/libnccl.so.2" /usr/local/nccl/lib/libnccl.so
