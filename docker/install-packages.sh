#!/bin/sh
# Usage: install-packages.sh cpu|gpu, in a folder with setup.py and requirements.lock.
# Installs the trainer's dependencies alone, so that a change to its code leaves this layer be.
set -eu
python3 -m venv /opt/trainer
touch README.md
case $1 in
  cpu) pip install --constraint requirements.lock '.[mlflow,onnx,wandb,xlsx]' ;;
  gpu)
    pip install --constraint requirements.lock '.[gpu,mlflow,onnx,wandb,xlsx]'
    # TensorFlow finds CUDA's wheels by itself. Horovod finds NCCL only through the loader.
    echo /opt/trainer/lib/python3*/site-packages/nvidia/nccl/lib > /etc/ld.so.conf.d/nccl.conf
    ldconfig
    ;;
esac
pip uninstall --yes trainer
