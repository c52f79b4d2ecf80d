"""A made-up machine with two A100s, healthy until a test breaks it.

Its libraries are real shared objects, found by the real loader, and its programs are scripts.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import support
from trainer.doctor import full, quick, step
from trainer.doctor.machine import Machine

WHEELS = {
    "cuda_runtime": ["libcudart.so.12"],
    "cublas": ["libcublas.so.12", "libcublasLt.so.12"],
    "cufft": ["libcufft.so.11"],
    "cusolver": ["libcusolver.so.11"],
    "cusparse": ["libcusparse.so.12"],
    "cudnn": ["libcudnn.so.9"],
    "nccl": ["libnccl.so.2"],
}
HEADERS = {
    "third_party/gpus/cuda/cuda_config.h": {
        "TF_CUDA_VERSION": '"12.5.1"',
        **{f"TF_{name}_VERSION": '"12"' for name in ("CUDART", "CUBLAS", "CUSPARSE")},
        **{f"TF_{name}_VERSION": '"11"' for name in ("CUSOLVER", "CUFFT")},
        "TF_CUDNN_VERSION": '"9"',
        "TF_CUDA_COMPUTE_CAPABILITIES": "60, 70, 80, 89, 90",
    },
    "third_party/gpus/cudnn/include/cudnn_version.h": {"CUDNN_MAJOR": 9, "CUDNN_MINOR": 10},
    "external/cuda_nccl/include/nccl.h": {"NCCL_MAJOR": 2, "NCCL_MINOR": 30},
}
GOOD_STEP = "print(json.dumps({'device': sys.argv[1], 'loss': 0.69, 'seconds': 1.5}))"


class MadeUp:
    def __init__(self, root, shared_object, monkeypatch):
        self.root, self._shared_object, self._monkeypatch = root, shared_object, monkeypatch
        self.patience = 60
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
            monkeypatch.delenv(name, raising=False)
        self.set(PATH=root / "bin", LD_LIBRARY_PATH=root / "driver", XLA_FLAGS="")
        self.set(TRAINER_CACHE=root / "cache", PYTHONPATH=root / "site")
        self.answer(INIT=0, DRIVER=12080, VISIBLE=2, CAPABILITY=80)
        self.answer(CUDA=12090, CUDNN=91002, CUDNN_CUDA=12090, NCCL=23007)
        self.library("driver/libcuda.so.1")
        self.smi(*(f"GPU-{n}{n}fdfebb-261e, 570.86.15, 3, 40960" for n in "ab"))
        for wheel, names in WHEELS.items():
            for name in names:
                self.library(f"site/nvidia/{wheel}/lib/{name}")
        self.toolkit("site/nvidia/cuda_nvcc")
        self.write("site/tensorflow/python/platform/build_info.py", "[('is_cuda_build', True)]")
        for name, macros in HEADERS.items():
            lines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
            self.write(f"site/tensorflow/include/{name}", lines)
        self.write("site/tensorflow-2.22.0.dist-info/METADATA", "Name: tensorflow\nVersion: 2.22.0")
        self.write("site/horovod/__init__.py")
        self.write("site/horovod/tensorflow/__init__.py")
        self.write("site/horovod/tensorflow/mpi_lib.so", "ncclAllReduce")
        self.write("site/horovod/metadata.json", '{"tensorflow": "2.22.0"}')
        self.write("bin/horovodrun", f"#!{sys.executable}\n")
        self.write("dev/shm/.keep")
        self.trial(GOOD_STEP)
        self.free_space(100 << 30)
        monkeypatch.chdir(root)
        monkeypatch.syspath_prepend(root / "site")
        monkeypatch.delitem(sys.modules, "horovod", raising=False)
        for module in (quick, full):
            monkeypatch.setattr(module, "Machine", self.machine)

    def machine(self):
        package = self.root / "site/tensorflow"
        return Machine(self.root, package if package.exists() else None, self.patience)

    def set(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))

    def answer(self, **answers):
        self.set(**{f"MADE_UP_{name}": value for name, value in answers.items()})

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def remove(self, name):
        path = self.root / name
        if ".so" in name:  # Emptied, so that the loader does not go on to a real machine's copy.
            path.write_bytes(b"")
        else:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def library(self, name):
        return shutil.copy(self._shared_object, self.write(name))

    def smi(self, *lines, status=0):
        said = "".join(f"echo '{line}'\n" for line in lines)
        self.write("bin/nvidia-smi", f"#!/bin/sh\n{said}exit {status}")

    def ptxas(self, name, version="12.9.86", unknown="sm_200"):
        says = f"Cuda compilation tools, release {version[:4]}, V{version}"
        return self.write(name, f'#!/bin/sh\n[ "$2" = {unknown} ] && exit 255\necho "{says}"')

    def toolkit(self, home, **ptxas):
        self.ptxas(f"{home}/bin/ptxas", **ptxas)
        self.write(f"{home}/nvvm/libdevice/libdevice.10.bc", home)
        return self.root / home

    def trial(self, code):
        script = self.write("trial.py", f"import json, os, sys, time\n{code}")
        self._monkeypatch.setattr(step, "TRIAL", (sys.executable, "-S", str(script)))

    def free_space(self, count):
        self._monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=count))

    def examine(self, device="gpu", output=None):
        return full.examine_rank(self.machine(), device, output, 60).findings

    def finds(self, status, check, *words, findings=None):
        """Assert that this is all that is wrong, in these words. By default: the quick checks."""
        findings = quick.gpu_findings(self.machine()) if findings is None else findings
        wrong = [finding for finding in findings if finding.status in ("warning", "failed")]
        assert [(finding.status, finding.check) for finding in wrong] == [(status, check)], wrong
        assert wrong[0].fix
        for word in words:
            assert word in str(wrong[0])

    def is_healthy(self):
        return {finding.status for finding in quick.gpu_findings(self.machine())} == {"ok"}


@pytest.fixture(scope="session")
def shared_object(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("CUDA is made up for Linux only")
    built = tmp_path_factory.mktemp("cuda") / "made-up.so"
    source = Path(__file__).with_name("made_up_cuda.c")
    subprocess.run([support.program("cc"), "-shared", "-fPIC", "-o", built, source], check=True)
    return built


@pytest.fixture
def made_up(tmp_path, shared_object, monkeypatch):
    return MadeUp(tmp_path, shared_object, monkeypatch)
