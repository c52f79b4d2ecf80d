"""The facts that checks judge, each gathered once and only if it is asked for."""

from __future__ import annotations

import importlib.util
import os
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trainer.doctor import child, probe, tensorflow_build
from trainer.machine import packages

NCCL = "libnccl.so.2"
GPU_EXTRA = "pip install 'tensorflow[and-cuda]==2.22.*'"
# The wheels in whose `lib` folders TensorFlow looks, after LD_LIBRARY_PATH and before the system.
_WHEELS = ("cuda_runtime", "cublas", "cufft", "cusolver", "cusparse", "cudnn", "nccl")


def package_folder(name: str) -> Path | None:
    found = importlib.util.find_spec(name)
    return Path(found.origin).parent if found and found.origin else None


@dataclass
class Machine:
    root: Path = Path("/")
    tensorflow: Path | None = field(default_factory=lambda: package_folder("tensorflow"))
    patience: float = 120  # A driver that is not kept loaded needs seconds for each card.

    @cached_property
    def build(self) -> tensorflow_build.TensorFlowBuild | None:
        return tensorflow_build.read(self.tensorflow) if self.tensorflow else None

    @cached_property
    def tensorflow_version(self) -> str | None:
        return packages.version("tensorflow") or packages.version("tensorflow-cpu")

    @property
    def wheels(self) -> Path:
        """Where pip puts NVIDIA's wheels."""
        return (self.tensorflow.parent if self.tensorflow else self.root) / "nvidia"

    @property
    def library_path(self) -> list[str]:
        return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]

    @cached_property
    def smi(self) -> child.Outcome:
        query = "--query-gpu=uuid,driver_version,memory.used,memory.total"
        return child.run(["nvidia-smi", query, "--format=csv,noheader,nounits"], self.patience)

    @property
    def listed_cards(self) -> list[list[str]]:
        """nvidia-smi's row for each card. It ignores CUDA_VISIBLE_DEVICES."""
        rows = [line.split(", ") for line in self.smi.output.splitlines()]
        return [row for row in rows if len(row) == 4 and row[0].startswith("GPU-")]

    @cached_property
    def probing(self) -> child.Outcome:
        names = [*(self.build.libraries.values() if self.build else ()), NCCL]
        folders = [*self.library_path, *(str(self.wheels / name / "lib") for name in _WHEELS)]
        command = [sys.executable, "-I", "-S", probe.__file__, *names]
        return child.run(command, self.patience, {"LD_LIBRARY_PATH": ":".join(folders)})

    @cached_property
    def cuda(self) -> dict[str, Any]:
        """All that the `probe` script found out about the driver and libraries, merged."""
        return {key: value for facts in self.probing.documents() for key, value in facts.items()}

    @property
    def devices(self) -> list[dict[str, Any]]:
        return self.cuda.get("devices", [])

    def version_of(self, library: str) -> tuple[int, ...]:
        """A library's version, or () if not loaded. The driver's is the newest CUDA it runs."""
        return tuple(self.cuda.get(library, {}).get("version", ()))

    def has_card_on_bus(self) -> bool:
        """Whether the PCI bus has an NVIDIA display controller, with a driver or without."""
        return any(
            (vendor.read_text().strip(), vendor.with_name("class").read_text()[:4])
            == ("0x10de", "0x03")
            for vendor in self.root.glob("sys/bus/pci/devices/*/vendor")
        )

    def in_container(self) -> bool:
        marks = (self.root / name for name in (".dockerenv", "run/.containerenv"))
        return "KUBERNETES_SERVICE_HOST" in os.environ or any(mark.exists() for mark in marks)
