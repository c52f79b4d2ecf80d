import os
import shlex
from pathlib import Path

import pytest

WHEEL = "site/nvidia/cuda_nvcc"


def cuda_folder():
    (flag,) = [word for word in shlex.split(os.environ["XLA_FLAGS"]) if "cuda_data_dir" in word]
    return Path(flag.removeprefix("--xla_gpu_cuda_data_dir="))


@pytest.mark.parametrize(("check", "file"), [("ptxas", "bin/ptxas"), ("libdevice", "nvvm")])
def test_a_missing_tool(made_up, check, file):
    made_up.remove(f"{WHEEL}/{file}")
    made_up.finds("failed", check, "was not found", "nvidia-cuda-nvcc-cu12")
    assert os.environ["XLA_FLAGS"] == ""


def test_pips_toolkit_comes_first_and_other_flags_stay(made_up):
    made_up.toolkit("usr/local/cuda")
    made_up.set(XLA_FLAGS="--xla_dump_to=dump")
    assert made_up.is_healthy()
    assert made_up.is_healthy()
    assert cuda_folder() == made_up.root / WHEEL
    assert os.environ["XLA_FLAGS"].startswith("--xla_dump_to=dump --")


def test_a_toolkit_in_cuda_home_with_a_space_in_its_name(made_up):
    made_up.remove(WHEEL)
    made_up.set(CUDA_HOME=made_up.toolkit("my cuda"))
    assert made_up.is_healthy()
    assert cuda_folder() == made_up.root / "my cuda"


def test_the_users_folder_is_kept_if_it_works_and_replaced_aloud_if_not(made_up):
    own = made_up.toolkit("own")
    made_up.set(XLA_FLAGS=made_up.write("flags", f"--xla_gpu_cuda_data_dir='{own}'\n"))
    assert made_up.is_healthy()
    assert cuda_folder() == own
    made_up.remove("own")
    made_up.finds("warning", "libdevice", f"names {own}")
    assert cuda_folder() == made_up.root / WHEEL


def test_tools_that_lie_apart_as_on_debian_are_linked_into_one_folder(made_up):
    made_up.remove(WHEEL)
    ptxas = made_up.ptxas("bin/ptxas")
    libdevice = made_up.write("usr/lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc")
    assert made_up.is_healthy()
    assert (cuda_folder() / "bin/ptxas").samefile(ptxas)
    assert (cuda_folder() / "nvvm/libdevice/libdevice.10.bc").samefile(libdevice)


@pytest.mark.parametrize(
    ("ptxas", "status", "words"),
    [
        ({"version": "11.2.152"}, "failed", "XLA refuses"),
        ({"version": "12.3.103"}, "failed", "XLA refuses"),
        ({"version": "13.0.88"}, "failed", "too new for a driver for CUDA 12.8"),
        ({"unknown": "sm_80"}, "warning", "cannot compile for this card (sm_80)"),
    ],
)
def test_an_unfit_ptxas_is_named_or_passed_over(made_up, ptxas, status, words):
    made_up.toolkit(WHEEL, **ptxas)
    made_up.finds(status, "ptxas", words)
    better = made_up.toolkit("usr/local/cuda-12.9")
    made_up.set(XLA_FLAGS="")
    assert made_up.is_healthy()
    assert cuda_folder() == better


def test_a_ptxas_that_may_not_be_run(made_up):
    (made_up.root / WHEEL / "bin/ptxas").chmod(0o644)
    made_up.finds("failed", "ptxas", "does not run: Permission denied")
