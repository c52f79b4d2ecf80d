"""Every test process, and all that it starts, is kept away from real clouds and clusters."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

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

_SLOWEST = ("training/test_ranks.py", "cluster/test_pods.py", "training/test_resume.py")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.path.as_posix().endswith(_SLOWEST))
