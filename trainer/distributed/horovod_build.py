"""Build Horovod for the installed TensorFlow, once for each combination, and install it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from trainer import console
from trainer.cache import cache_folder
from trainer.distributed import horovod_source
from trainer.errors import TrainerError
from trainer.machine import hardware, packages

_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
_BUILD_TOOLS = ("setuptools>=70.1,<80", "packaging")


@dataclass(frozen=True)
class Build:
    """All that a compiled Horovod depends on."""

    tensorflow: str
    mpi: str | None
    cuda_home: Path | None
    nccl_home: Path | None

    @property
    def tag(self) -> str:
        """The wheel's local version, by which an installed Horovod is recognised."""
        edits = horovod_source.edits(with_mpi=self.mpi is not None)
        facts = (self, edits, sysconfig.get_config_var("SOABI"), platform.libc_ver())
        return "trainer." + hashlib.sha256(repr(facts).encode()).hexdigest()[:12] + "x"

    def describe(self) -> str:
        parts = ["Gloo", *(["MPI"] if self.mpi else []), *(["NCCL"] if self.nccl_home else [])]
        return f"Horovod {horovod_source.VERSION} ({', '.join(parts)}) for {self.tensorflow}"

    def environment(self) -> dict[str, str]:
        settings = {
            "HOROVOD_LOCAL_VERSION": self.tag,
            "HOROVOD_WITH_TENSORFLOW": "1",
            "HOROVOD_WITH_GLOO": "1",
            "HOROVOD_WITHOUT_PYTORCH": "1",
            "HOROVOD_WITHOUT_MXNET": "1",
            "HOROVOD_WITH_MPI" if self.mpi else "HOROVOD_WITHOUT_MPI": "1",
            "MAKEFLAGS": f"-j{min(hardware.usable_cores(), 16)}",
        }
        if self.nccl_home:
            settings |= {
                "HOROVOD_GPU_OPERATIONS": "NCCL",
                "HOROVOD_CUDA_HOME": str(self.cuda_home),
                "HOROVOD_NCCL_HOME": str(self.nccl_home),
                "HOROVOD_NCCL_LINK": "SHARED",
            }
            # So that Horovod finds the same library when it is loaded, with no LD_LIBRARY_PATH.
            folder = (self.nccl_home / "lib/libnccl.so").resolve().parent
            settings["LDFLAGS"] = f"{os.environ.get('LDFLAGS', '')} -Wl,-rpath,{folder}".strip()
        return settings


def install(require_nccl: bool = False, rebuild: bool = False) -> None:
    build = plan(require_nccl)
    if not rebuild and packages.version("horovod") == f"{horovod_source.VERSION}+{build.tag}":
        console.say(f"{build.describe()} is installed.")
        return
    folder = cache_folder("horovod") / build.tag
    if rebuild or not any(folder.glob("*.whl")):
        check_tools()
        console.say(f"Building {build.describe()}. This takes a few minutes, once.")
        _build_wheel(build, folder)
    log = folder / "install.log"
    wheel = str(next(folder.glob("*.whl")))
    _run("install Horovod", [*_PIP, "install", "--force-reinstall", "--no-deps", wheel], log)
    _run("load the new Horovod", [sys.executable, "-c", "import horovod.tensorflow"], log)
    console.say(f"Installed {build.describe()}. Try: horovodrun -np 4 python -m trainer")


def plan(require_nccl: bool = False) -> Build:
    """Choose the build for this machine: Gloo always, MPI and NCCL where they are present."""
    tensorflow = packages.tensorflow_release()
    if tensorflow is None:
        raise TrainerError("TensorFlow is not installed. Run: pip install 'tensorflow==2.22.*'")
    cuda_home = _cuda_home()
    nccl_home = _nccl_home(cuda_home) if cuda_home else None
    if not require_nccl and not hardware.nvidia_cards():
        return Build(tensorflow, _mpi_version(), None, None)
    if nccl_home is None:
        problem = (
            f"{'NCCL (nccl.h)' if cuda_home else 'the CUDA compiler (nvcc), which NCCL needs,'} "
            "was not found. Install the CUDA 12 toolkit and NCCL, or point HOROVOD_CUDA_HOME and "
            "HOROVOD_NCCL_HOME at them, then run `trainer install-horovod` again."
        )
        if require_nccl:
            raise TrainerError(problem)
        console.warn(f"GPUs will exchange gradients slowly, through host memory: {problem}")
    return Build(tensorflow, _mpi_version(), cuda_home if nccl_home else None, nccl_home)


def check_tools() -> None:
    tools = {os.environ.get("CXX", "c++"): "a C++ compiler", "make": "make", "cmake": "CMake"}
    missing = [f"{what} (`{tool}`)" for tool, what in tools.items() if not shutil.which(tool)]
    if missing:
        raise TrainerError(
            f"building Horovod needs {' and '.join(missing)}. "
            "On Debian or Ubuntu: sudo apt-get install build-essential cmake"
        )


def _build_wheel(build: Build, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    log = folder / "build.log"
    log.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        # Horovod needs an older setuptools, which goes beside the build and not into the user's
        # environment. pip's own build isolation would hide TensorFlow.
        tools = work / "tools"
        _run("fetch build tools", [*_PIP, "install", "--target", str(tools), *_BUILD_TOOLS], log)
        env = {**os.environ, **build.environment(), "PYTHONPATH": str(tools)}
        source = _fetch_source(work, log, env)
        horovod_source.apply(source, horovod_source.edits(with_mpi=build.mpi is not None))
        wheel = [*_PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", name, str(source)]
        _run("compile Horovod", wheel, log, env)
        built = next(work.glob("*.whl"))
        built.replace(folder / built.name)


def _fetch_source(work: Path, log: Path, env: dict[str, str]) -> Path:
    """Download through pip's index. pip checks the hash before it runs any of the archive."""
    pin = work / "horovod.txt"
    pin.write_text(f"horovod=={horovod_source.VERSION} --hash=sha256:{horovod_source.SHA256}\n")
    flags = ["--no-deps", "--no-binary", "horovod", "--no-build-isolation", "--require-hashes"]
    plain = {name: value for name, value in env.items() if name != "HOROVOD_LOCAL_VERSION"}
    _run(
        "download Horovod", [*_PIP, "download", *flags, "-r", str(pin), "-d", str(work)], log, plain
    )
    with tarfile.open(next(work.glob("horovod-*.tar.gz"))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work)
    return work / f"horovod-{horovod_source.VERSION}"


def _run(purpose: str, command: list[str], log: Path, env: dict[str, str] | None = None) -> None:
    with log.open("a") as output:
        status = subprocess.call(command, stdout=output, stderr=subprocess.STDOUT, env=env)
    if status:
        lines = log.read_text(errors="replace").splitlines()
        telling = [line for line in lines if "error" in line.lower()][:8] or lines[-8:]
        raise TrainerError("\n".join([f"could not {purpose}:", *telling, f"The log is {log}"]))


def _mpi_version() -> str | None:
    if os.environ.get("HOROVOD_WITHOUT_MPI") == "1":
        return None
    if not (shutil.which("mpirun") and shutil.which("mpicxx")):
        return None
    answer = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False)
    return answer.stdout.partition("\n")[0] or None


def _cuda_home() -> Path | None:
    nvcc = shutil.which("nvcc")
    named = (os.environ.get("HOROVOD_CUDA_HOME"), os.environ.get("CUDA_HOME"))
    homes = (*named, nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda")
    return next((Path(home) for home in homes if home and Path(home, "bin/nvcc").exists()), None)


def _nccl_home(cuda_home: Path) -> Path | None:
    """pip's NCCL comes before the system's, since it is the one made for this TensorFlow."""
    named, conda = (os.environ.get(name) for name in ("HOROVOD_NCCL_HOME", "CONDA_PREFIX"))
    homes = (named, _wheel_nccl(), cuda_home, conda, "/usr")
    return next((Path(h) for h in homes if h and Path(h, "include/nccl.h").exists()), None)


def _wheel_nccl() -> Path | None:
    """The NCCL that the `gpu` extra installs. It has no `libnccl.so`, which the linker needs."""
    folders = (Path(entry, "nvidia", "nccl") for entry in sys.path)
    wheel = next((folder for folder in folders if (folder / "lib/libnccl.so.2").exists()), None)
    if wheel is None:
        return None
    home = cache_folder(f"nccl/{hashlib.sha256(os.fsencode(wheel)).hexdigest()[:12]}/lib").parent
    library = wheel / "lib/libnccl.so.2"
    links = {"include": wheel / "include", "lib/libnccl.so": library, "lib/libnccl.so.2": library}
    for name, target in links.items():
        with contextlib.suppress(FileExistsError):
            (home / name).symlink_to(target)
    return home
