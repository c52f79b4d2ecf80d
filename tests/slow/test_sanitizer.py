"""The fused kernels' tests under AddressSanitizer, on each instruction set: `make kernel-check`."""

import os
import shutil
import subprocess
import sys

import pytest

from trainer.kernels import build, library


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    build.build(folder, library.usable(), ["-fsanitize=address", "-O1", "-g1"])
    return folder


def runtime(name):
    command = [os.environ.get("CXX", "c++"), f"-print-file-name={name}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("instruction_set", library.usable(), ids=lambda each: each.name)
def test_no_kernel_leaves_its_memory(built, instruction_set, tmp_path):
    assert b"__asan_report_load" in instruction_set.library_in(built).read_bytes()
    (folder := tmp_path / library.INSTALLED / library.tag()).mkdir(parents=True)
    for each in library.INSTRUCTION_SETS:  # So it is the one that is loaded, on any processor.
        shutil.copy(instruction_set.library_in(built), each.library_in(folder))
    env = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # Or tensors come from a pool that the sanitizer cannot see.
    }
    which = [sys.executable, "-c", "from trainer.kernels import library; print(library.best())"]
    assert subprocess.check_output(which, env=env, text=True).startswith(str(folder))
    command = [sys.executable, "-m", "pytest", "-qxs", "tests/kernels/test_ops.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:5000]
