"""What `trainer install-horovod` decides. pip and the compiler are replaced by a record."""

from types import SimpleNamespace

import pytest

from trainer.cli import install_horovod
from trainer.distributed import horovod_build, horovod_source
from trainer.errors import TrainerError


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Compilers and TensorFlow, but no MPI, CUDA, card or Horovod."""
    made_up = SimpleNamespace(packages={"tensorflow": "2.22.0"}, builds=[], installs=[])

    def add(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}")
        (tmp_path / name).chmod(0o755)

    def build_wheel(build, folder):
        made_up.builds.append(build.environment())
        add(folder / f"{horovod_source.VERSION}+{build.tag}.whl")

    def run(purpose, command, log):
        if purpose == "install Horovod":
            made_up.installs.append(command[-1])
            made_up.packages["horovod"] = command[-1].rpartition("/")[2].removesuffix(".whl")

    def only_made_up(find):
        return lambda *given: (
            (home := find(*given)) and (home if tmp_path in home.parents else None)
        )

    for name in (
        "CXX",
        "CUDA_HOME",
        "HOROVOD_CUDA_HOME",
        "HOROVOD_NCCL_HOME",
        "HOROVOD_WITHOUT_MPI",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(horovod_build.packages, "version", made_up.packages.get)
    monkeypatch.setattr(horovod_build, "_build_wheel", build_wheel)
    monkeypatch.setattr(horovod_build, "_run", run)
    monkeypatch.setattr(install_horovod.kernel_build, "install", lambda rebuild: None)
    for name in ("_cuda_home", "_nccl_home"):
        monkeypatch.setattr(horovod_build, name, only_made_up(getattr(horovod_build, name)))
    for tool in ("c++", "make", "cmake"):
        add(f"bin/{tool}")
    add("bin/nvidia-smi")
    made_up.add = add
    return made_up


def test_missing_tools_are_named_before_the_build(machine, tmp_path):
    (tmp_path / "bin/c++").unlink()
    (tmp_path / "bin/cmake").unlink()
    with pytest.raises(TrainerError, match=r"a C\+\+ compiler .* and CMake .*apt-get install"):
        install_horovod.run([])
    assert not machine.builds


def test_tensorflow_must_come_first(machine):
    machine.packages.clear()
    with pytest.raises(TrainerError, match="TensorFlow is not installed"):
        install_horovod.run([])


def test_a_gpu_machine_without_nccl_is_warned_and_one_with_it_uses_it(
    machine, tmp_path, monkeypatch, capsys
):
    machine.add("bin/nvidia-smi", "echo 'NVIDIA L4'")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    for missing, file in (("nvcc", "cuda/bin/nvcc"), ("nccl.h", "cuda/include/nccl.h")):
        with pytest.raises(TrainerError, match=missing):
            install_horovod.run(["--nccl"])
        install_horovod.run([])
        warning = capsys.readouterr().err.splitlines()[0]
        assert warning.startswith("warning: GPUs will exchange gradients slowly")
        assert missing in warning
        machine.add(file)
    install_horovod.run([])
    assert "warning" not in capsys.readouterr().err
    assert [build.get("HOROVOD_GPU_OPERATIONS") for build in machine.builds] == [None, "NCCL"]


def test_without_a_card_nccl_is_built_only_on_request(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("HOROVOD_CUDA_HOME", str(tmp_path / "cuda"))
    machine.add("cuda/bin/nvcc")
    machine.add("cuda/include/nccl.h")
    install_horovod.run([])
    install_horovod.run(["--nccl"])
    assert [build.get("HOROVOD_GPU_OPERATIONS") for build in machine.builds] == [None, "NCCL"]


def test_each_combination_is_compiled_once(machine, tmp_path):
    def counts(*flags):
        install_horovod.run(flags)
        return len(machine.builds), len(machine.installs)

    assert counts() == (1, 1)
    assert counts() == (1, 1)
    assert counts("--rebuild") == (2, 2)
    machine.packages["tensorflow"] = "2.22.1"
    assert counts() == (3, 3)
    machine.add("bin/mpicxx")
    machine.add("bin/mpirun", "echo 'mpirun (Open MPI) 4.1.4'")
    assert counts() == (4, 4)
    assert machine.builds[-1]["HOROVOD_WITH_MPI"] == "1"

    machine.packages["tensorflow"] = "2.22.0"
    for tool in ("mpicxx", "c++"):  # A cached wheel needs no compiler.
        (tmp_path / "bin" / tool).unlink()
    assert counts() == (4, 5)
    assert machine.installs[-1] == machine.installs[0]


def test_an_edit_that_no_longer_applies_is_an_error(tmp_path):
    (tmp_path / "ops.cc").write_text("old call")
    edit = horovod_source.Edit("ops.cc", "old", "new")
    horovod_source.apply(tmp_path, [edit])
    assert (tmp_path / "ops.cc").read_text() == "new call"
    with pytest.raises(TrainerError, match=r"ops\.cc is not as in Horovod"):
        horovod_source.apply(tmp_path, [edit])
