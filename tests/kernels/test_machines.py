"""What must not change from one machine to the next, and what a command says of its kernels."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from trainer.distributed import start
from trainer.errors import TrainerError, UsageError
from trainer.kernels import build, choice, library
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings

CPU, A100 = Device("cpu", "", 1), Device("gpu", "A100", 1, capability=80)


def computed(instruction_set, threads, folder):
    output = folder / f"{instruction_set.name}-{threads}.npz"
    command = [sys.executable, "-m", "tests.kernels.cases"]
    command += [instruction_set.library_in(library.installed()), output]
    subprocess.run(command, check=True, env=os.environ | {"TF_NUM_INTRAOP_THREADS": str(threads)})
    return dict(np.load(output))


def test_threads_change_no_bit_and_instruction_sets_none_of_the_update(tmp_path):
    best, *others = library.usable()
    expected = computed(best, 1, tmp_path)
    for each in (best, *others):
        for name, found in computed(each, 3, tmp_path).items():
            if each == best or name.startswith("adam"):
                assert found.tobytes() == expected[name].tobytes(), (each.name, name)
            tolerance = (1e-2 if "bfloat16" in name else 1e-5) * np.abs(found).max()
            np.testing.assert_allclose(found, expected[name], rtol=0, atol=tolerance)


@pytest.mark.skipif(not library.IS_X86, reason="only x86 has several instruction sets")
@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("avx2 fma avx512f avx512bw avx512dq avx512vl", "avx-512"),
        ("avx2 fma avx512f", "avx2"),
        ("avx2", "generic"),
    ],
)
def test_the_library_is_chosen_by_the_processor_at_hand(monkeypatch, features, name):
    monkeypatch.setattr(hardware, "processor_features", lambda: frozenset(features.split()))
    assert library.best().stem == name
    assert library.best().is_file()


def test_the_first_line_names_the_kernels(monkeypatch):
    def said(**flags):
        machine = MachineSettings(**flags)
        return choice.describe(machine, replace(CPU, fused=choice.is_fused(machine, CPU)))

    assert said().startswith("fused kernels (")
    assert said(kernels="plain") == "plain kernels"
    assert said(xla=True) is None
    monkeypatch.setattr(library, "tag", lambda: "of-other-sources")
    assert said().startswith("plain kernels (`trainer install-horovod` builds")
    with pytest.raises(UsageError, match="not built for this installation"):
        said(kernels="fused")


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ({"precision": "fp16"}, replace(A100, capability=75)),
        ({"precision": "bf16", "xla": False}, A100),
        ({"xla": True}, CPU),
        ({"precision": "fp16"}, CPU),
    ],
)
def test_asking_for_them_where_they_cannot_run_is_refused(flags, device):
    assert not choice.is_fused(MachineSettings(**flags), device)
    with pytest.raises(UsageError, match="--kernels fused, but"):
        choice.is_fused(MachineSettings(kernels="fused", **flags), device)


def test_a_gpu_has_them_in_half_precision_if_triton_is_installed(monkeypatch):
    assert choice.is_fused(MachineSettings(kernels="fused", precision="bf16"), A100)
    with pytest.raises(UsageError, match="do not compute in fp32"):
        choice.is_fused(MachineSettings(kernels="fused"), A100)
    monkeypatch.setattr(choice, "find_spec", lambda name: None)
    assert not choice.is_fused(MachineSettings(), A100)
    assert "`pip install triton`" in choice.describe(MachineSettings(), A100)


def test_if_one_rank_lacks_them_no_rank_uses_them():
    mine = Device("cpu", "", 1, fused=True)
    assert start._in_common(mine, [mine, mine]).fused
    assert not start._in_common(mine, [mine, Device("cpu", "", 1)]).fused


@pytest.mark.parametrize(("compiler", "message"), [("false", "failed"), ("no-c++", "cannot run")])
def test_a_failed_build_leaves_nothing_in_the_cache(monkeypatch, tmp_path, compiler, message):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path))
    with pytest.raises(TrainerError, match=message):
        build.install(rebuild=True)
    assert not list((tmp_path / "kernels").iterdir())
