"""Which cluster to ask, and as whom."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config

from trainer.errors import TrainerError, UsageError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def load(context: str | None) -> tuple[Any, str]:
    """The client's settings and the usual namespace, from the kubeconfig or else from this pod."""
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    configuration = client.Configuration()
    try:
        if not any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
            if "KUBERNETES_SERVICE_HOST" not in os.environ or context:
                raise config.ConfigException("there is no such file")
            config.load_incluster_config(configuration)
            return configuration, _OWN_NAMESPACE.read_text().strip()
        merged = config.kube_config.KubeConfigMerger(files).config
        contexts = {item["name"]: item for item in merged["contexts"]} if merged else {}
        if context and context not in contexts:
            raise UsageError(f"{files} has no context {context!r}, only: {', '.join(contexts)}")
        config.load_kube_config(files, context, configuration)
        current = contexts[context or merged["current-context"]]
        return configuration, current["context"].safe_get("namespace") or "default"
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError) as error:
        # A YAML error would quote the file, which holds credentials.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else str(error)
        raise TrainerError(
            f"no cluster is set up in {files}: {cause.rstrip('.')}. Point KUBECONFIG at a file "
            "that kubectl works with. `trainer submit --dry-run` needs no cluster."
        ) from None
