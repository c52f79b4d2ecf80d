"""Every test process, and all that it starts, is kept away from real clouds and clusters."""

import atexit
import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

pytest_plugins = [
    f"tests.{path.stem}" for path in sorted(Path(__file__).parent.glob("*_fixtures.py"))
]

_HOME = Path(tempfile.mkdtemp(prefix="trainer-tests-"))
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
(_HOME / "kubeconfig").touch()

_OUTSIDE = ("AWS_", "KUBERNETES_", "MLFLOW_", "WANDB_")
for _name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-access-key",
    AWS_SECRET_ACCESS_KEY="test-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=str(_HOME / "aws-config"),
    AWS_SHARED_CREDENTIALS_FILE=str(_HOME / "aws-credentials"),
    KUBECONFIG=str(_HOME / "kubeconfig"),
    TRAINER_CACHE=str(_HOME / "cache"),
    CUDA_VISIBLE_DEVICES="",
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_MODE="offline",
    TF_CPP_MIN_LOG_LEVEL="3",
    TRITON_INTERPRET="1",  # Triton reads it at import, and PyTorch imports Triton.
    PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
)
# Importing Triton after Horovod crashes the process. The trainer itself leaves Triton to a child.
importlib.import_module("triton")

# The files that `make test` leaves to `make test-long`, the slowest first.
_LONG = """
    training/test_ranks gpu/test_cases training/test_compiled gpu/test_heads cluster/test_pods
    gpu/test_kernels python/test_train training/test_resume models/test_architecture_runs
    training/test_distillation training/test_optimiser_options training/test_trackers
    models/test_architectures cluster/test_elastic models/test_encoder scores/test_real_runs
    tasks/test_ordinal gpu/test_devices training/test_input training/test_options sweep/test_local
    kernels/test_machines serving/test_exports tagging/test_tag_runs cluster/test_manifest
    recipe/test_multilabel training/test_kept_model retrieval/test_retrieval_losses
    recipe/test_other_tasks serving/test_safe_defaults serving/test_tables doctor/test_command
    kernels/test_encoders training/test_inference serving/test_int8 qa/test_qa_runs
    tagging/test_tag_exports storage/test_s3_faults models/test_long_inputs storage/test_s3_access
    python/test_fork_server
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left alone with one at the end."""
    places = {Path(__file__).parent / f"{name}.py": n for n, name in enumerate(_LONG.split())}
    assert all(path.exists() for path in places)
    places[Path(__file__).with_name("test_every_task.py")] = -1
    for item in items:
        if places.get(item.path, -1) >= 0:
            item.add_marker(pytest.mark.long)
    items.sort(key=lambda item: places.get(item.path, len(places)))
