# Every target sets up what it needs in .venv, so any of them can be the first command run.
BASE_PYTHON ?= python3
WORKERS ?= 2
VENV := .venv
GPU_TOOLS := .gpu-tools
PYTHON := $(VENV)/bin/python
INSTALL := $(PYTHON) -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
EXTRAS := xlsx,onnx$(if $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU'),$(shell echo ,gpu))
PYTEST := $(PYTHON) -m pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: help install demo dev dev-packages test-tools test test-long test-all checks lint wheel-check bench soak gpu-graph
.PHONY: kernel-check gpu-check gpu-bundle gpu-test picture lock rehearse-elastic rehearse-slurm rehearse-image

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

install: $(VENV)/installed ## Install the trainer, Horovod and the fused CPU kernels in .venv
	@$(PYTHON) -m trainer install-horovod

demo: install ## Run the built-in demo on four ranks
	$(VENV)/bin/horovodrun -np 4 python -m trainer

dev: install dev-packages ## Also install what tests and benchmarks need

dev-packages: $(VENV)/installed-dev test-tools

test-tools:
	@bash scripts/install-test-tools.sh

test: dev ## Run the quick tests, or those in ARGS, in WORKERS processes
	$(PYTEST) $(or $(ARGS),-m "not long")

test-long: dev ## Run the other tests
	$(PYTEST) -m long --durations=15

checks: gpu-check lint gpu-graph wheel-check kernel-check

test-all: checks test test-long ## All that CI runs

lint: dev ## Check style, types, the direction of imports, and that tasks stay in tasks/
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(VENV)/bin/lint-imports --no-cache
	$(PYTHON) scripts/check_tasks.py

wheel-check: dev ## Install a wheel in a new environment, and train with it
	BASE_PYTHON=$(BASE_PYTHON) bash scripts/check-wheel.sh

bench: dev ## Time the trainer beside transformers; see ARGS=--help
	$(PYTHON) -m benchmarks $(ARGS)
ifndef ARGS
	$(PYTHON) -m benchmarks.inference
	$(PYTHON) -m benchmarks.retrieval speed
	$(PYTHON) -m benchmarks.crf
	$(PYTHON) benchmarks/data_scale.py
	$(PYTHON) benchmarks/scoring_cost.py
	$(PYTHON) -m benchmarks.many_labels
	$(PYTHON) -m benchmarks.commands
	$(PYTHON) -m benchmarks.cluster_commands
	$(PYTHON) -m benchmarks.host --json build/host.json
	$(PYTHON) -m benchmarks.scaling build/host.json
endif

soak: dev ## Kill and resume runs 500 times, on disk and on S3
	$(PYTHON) -m pytest -s tests/slow/test_soak.py $(ARGS)

rehearse-elastic: dev ## Train while workers come and go, through real sshd; needs root
	$(PYTHON) -m pytest -s tests/slow/test_elastic_rehearsal.py $(ARGS)

rehearse-slurm: dev ## Train under srun and sbatch, on a Slurm of its own; needs root
	$(PYTHON) -m pytest -s tests/slow/test_slurm.py $(ARGS)

rehearse-image: dev ## Build the images, and run jobs in them; needs root, buildah and debootstrap
	$(PYTHON) -m pytest -s tests/slow/test_image.py $(ARGS)

gpu-graph: dev ## Check that every op of a step has a GPU kernel
	$(PYTHON) -m pytest -s tests/slow/test_gpu_graph.py

kernel-check: dev ## Test the fused CPU kernels under AddressSanitizer, on each instruction set
	$(PYTHON) -m pytest tests/slow/test_sanitizer.py

gpu-check: dev $(GPU_TOOLS)/installed ## Compile the step and its kernels for real cards; needs no GPU
	$(PYTHON) -m benchmarks.gpu.check $(GPU_TOOLS)/lib/python*/site-packages/nvidia/cuda_nvcc
	$(PYTHON) -m benchmarks.gpu.bundle build/gpu-replay-small.pyz --small
	$(GPU_TOOLS)/bin/python build/gpu-replay-small.pyz --cpu --passes 1 --rounds 1 \
	  --peers graphs expert --peer-python $(PYTHON)

gpu-bundle: dev ## Write build/gpu-replay.pyz, which replays the step on a GPU with JAX
	$(PYTHON) -m benchmarks.gpu.bundle build/gpu-replay.pyz

gpu-test: dev ## On a machine with GPUs: every task, head and precision against the CPU
	TRAINER_TEST_GPUS="$${CUDA_VISIBLE_DEVICES-all}" $(PYTHON) -m pytest tests/gpu/test_cases.py $(ARGS)

picture: install ## Draw docs/run.svg from a run of the demo
	$(PYTHON) scripts/demo_picture.py

# TensorFlow asks for another h5py on Python 3.14, so no one version of it can be locked.
# A machine without a card has no CUDA wheels, and keeps their pins.
lock: ## Write requirements.lock from .venv
	{ $(PYTHON) -m pip freeze --exclude-editable --exclude horovod --exclude h5py | sed 's/+.*//'; \
	  grep '^nvidia-' requirements.lock; } | sort -f -s -u -t = -k 1,1 > build.lock
	mv build.lock requirements.lock

$(PYTHON):
	@$(BASE_PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Python 3.11 to 3.14 is needed. Name one: make BASE_PYTHON=python3.12")'
	$(BASE_PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.py requirements.lock | $(PYTHON)
	$(INSTALL) --editable '.[$(EXTRAS)]'
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[$(EXTRAS),dev]'
	@touch $@

$(GPU_TOOLS)/installed: benchmarks/gpu/requirements.txt
	$(BASE_PYTHON) -m venv --clear $(GPU_TOOLS)
	$(GPU_TOOLS)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

include docker/image.mk
