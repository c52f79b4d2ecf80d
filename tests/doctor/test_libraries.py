from importlib import metadata

import pytest
from packaging.requirements import Requirement

from trainer.doctor.machine import Machine


def test_the_installed_tensorflows_headers_agree_with_its_requirements():
    build = Machine().build
    if not build.for_cuda:
        pytest.skip("this TensorFlow is built for the CPU only")
    wanted = {r.name: str(r.specifier) for r in map(Requirement, metadata.requires("tensorflow"))}
    for wheel, version in {
        "cuda-runtime": build.cuda,
        "cudnn": build.cudnn,
        "nccl": build.nccl,
    }.items():
        assert ">={}.{}.".format(*version) in wanted[f"nvidia-{wheel}-cu{build.cuda[0]}"]
    assert len(build.libraries) == 7
    assert (8, 0) in build.capabilities


def test_no_tensorflow(made_up):
    made_up.remove("site/tensorflow")
    made_up.finds("failed", "tensorflow", "not installed")


def test_a_cpu_only_tensorflow(made_up):
    made_up.write("site/tensorflow/python/platform/build_info.py", "[('is_cuda_build', False)]")
    made_up.finds("failed", "tensorflow", "CPU only", "tensorflow[and-cuda]")
    assert {finding.status for finding in made_up.examine("cpu")} == {"ok"}


def test_a_tensorflow_without_headers_is_not_refused(made_up):
    made_up.remove("site/tensorflow/include")
    made_up.finds("warning", "tensorflow", "not checked")


@pytest.mark.parametrize(
    ("library", "status", "check"),
    [
        ("cusolver/lib/libcusolver.so.11", "failed", "cuda"),
        ("cudnn/lib/libcudnn.so.9", "failed", "cudnn"),
        ("nccl/lib/libnccl.so.2", "warning", "nccl"),
    ],
)
def test_a_library_that_does_not_load(made_up, library, status, check):
    made_up.remove(f"site/nvidia/{library}")
    made_up.finds(status, check, f"cannot load {library.split('/')[-1]}", "tensorflow[and-cuda]")


@pytest.mark.parametrize(
    ("answer", "status", "check", "words"),
    [
        ({"CUDA": 12020}, "warning", "cuda", ["CUDA 12.2", "TensorFlow's 12.5"]),
        ({"CUDNN": 90300}, "failed", "cudnn", ["cuDNN 9.3.0", "TensorFlow's 9.10"]),
        ({"CUDNN_CUDA": 13000}, "warning", "cudnn", ["for CUDA 13", "nvidia-cudnn-cu12"]),
        ({"NCCL": 2708}, "warning", "nccl", ["NCCL 2.7.8", "TensorFlow's 2.30"]),
    ],
)
def test_versions_against_the_builds(made_up, answer, status, check, words):
    made_up.answer(**answer)
    made_up.finds(status, check, *words)


def test_an_old_library_on_the_path_that_hides_pips(made_up):
    made_up.library("old/libcudnn.so.9")
    made_up.set(LD_LIBRARY_PATH=f"{made_up.root}/driver:{made_up.root}/old/")
    made_up.answer(CUDNN=90100)
    made_up.finds("failed", "cudnn", f"Take {made_up.root}/old off LD_LIBRARY_PATH")


def test_stubs(made_up):
    stubs = made_up.root / "cuda/lib64/stubs"
    made_up.library("cuda/lib64/stubs/libcuda.so")
    made_up.set(LD_LIBRARY_PATH=f"{stubs}:{made_up.root}/driver")
    made_up.finds("warning", "stubs", str(stubs))
    (stubs / "libcublas.so.12").symlink_to("libcuda.so")
    made_up.finds("failed", "stubs", "libcublas.so.12 is a stub", f"Take {stubs} off")


def test_a_stub_driver_in_any_folder(made_up):
    made_up.answer(INIT=34, DRIVER=0)
    made_up.finds("failed", "stubs", "driver/libcuda.so.1 is a stub")
