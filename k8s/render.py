"""Write the manifests of this folder with the code behind `trainer submit`: `make manifests`."""

from __future__ import annotations

import argparse
import shlex
import textwrap
from pathlib import Path

from trainer import __version__
from trainer.cli import submit
from trainer.cluster import manifest
from trainer.errors import TrainerError

NAME = "trainer"  # Of the namespace, and of the service account in it.
S3_RUN = (
    "--precision auto --train s3://my-bucket/data/train.jsonl --dev s3://my-bucket/data/dev.jsonl"
)
JOBS = {
    "20-demo-gpu.yaml": (
        "The demo on one GPU.",
        "--gpus-per-worker 1 --name demo -- --precision auto",
    ),
    "examples/cpu.yaml": (
        "The demo on two workers without GPUs.",
        "--cpu-only --workers 2 --memory 4Gi --name demo-cpu",
    ),
    "examples/s3.yaml": (
        "From S3 to S3 on four GPUs. Name your own bucket, and make the Secret `aws` first.",
        f"--gpus-per-worker 2 --workers 2 --env-from-secret aws -- {S3_RUN} "
        "--output s3://my-bucket/runs/s3",
    ),
    "examples/spot.yaml": (
        "Elastic, on spot nodes that come and go. Name your own bucket, and make the Secret `aws`.",
        "--gpus-per-worker 1 --workers 4 --min-workers 1 --spot --deadline 24h "
        f"--env-from-secret aws -- {S3_RUN} --output s3://my-bucket/runs/spot "
        "--checkpoint-minutes 2",
    ),
}
NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": NAME, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
}
SERVICE_ACCOUNT = {
    "apiVersion": "v1",
    "kind": "ServiceAccount",
    "metadata": {"name": NAME, "namespace": NAME},
    "automountServiceAccountToken": False,
}
ROLE = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "Role",
    "metadata": {"name": "trainer-user", "namespace": NAME},
    "rules": [
        {
            "apiGroups": ["kubeflow.org"],
            "resources": ["mpijobs"],
            "verbs": ["create", "delete", "get", "list", "patch"],
        },
        {
            "apiGroups": [""],
            "resources": ["events", "pods", "pods/log", "resourcequotas"],
            "verbs": ["get", "list"],
        },
        {
            "apiGroups": ["networking.k8s.io"],
            "resources": ["networkpolicies"],
            "verbs": ["create", "patch"],
        },
    ],
}


def files(image: str, tag: str) -> dict[str, str]:
    """The text of each file. kubectl applies them in the order of their names."""
    texts = {
        "00-namespace.yaml": _file("Where the jobs run.", NAMESPACE),
        "10-service-account.yaml": _file("The pods' identity, for a cloud role.", SERVICE_ACCOUNT),
        "10-user-role.yaml": _file("What submit, status, logs, scale and cancel need.", ROLE),
    }
    for path, (about, flags) in JOBS.items():
        device = "cpu" if "--cpu-only" in flags else "gpu"
        common = f"--namespace {NAME} --service-account {NAME} --image {image}:{tag}-{device}"
        job = submit.resolve(shlex.split(f"{common} {flags}"))[1].to_yaml()
        lines = textwrap.wrap(f"trainer submit {common} {flags}", 92, break_on_hyphens=False)
        texts[path] = _file(f"{about}\n# The same as:\n#   " + " \\\n#     ".join(lines), job)
    return texts


def _file(about: str, content: dict | str) -> str:
    text = content if isinstance(content, str) else manifest.to_yaml(content)
    return f"# {about}\n# Written by `make manifests`.\n{text}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--image", default="trainer", help="the image's name, without a tag")
    parser.add_argument("--tag", default=__version__, help="what comes before -cpu and -gpu")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent)
    chosen = parser.parse_args()
    try:
        texts = files(chosen.image, chosen.tag)
    except TrainerError as error:
        parser.error(str(error))
    for path, text in texts.items():
        (chosen.output / path).parent.mkdir(parents=True, exist_ok=True)
        (chosen.output / path).write_text(text)


if __name__ == "__main__":
    main()
