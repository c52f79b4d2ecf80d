import os
import subprocess
import sys

import pytest

from trainer.doctor.quick import before_gpu_use
from trainer.errors import TrainerError


def test_a_healthy_machine_passes_in_silence_with_xla_set_up(made_up, capsys):
    before_gpu_use()
    assert capsys.readouterr() == ("", "")
    assert (
        os.environ["XLA_FLAGS"] == f"--xla_gpu_cuda_data_dir={made_up.root}/site/nvidia/cuda_nvcc"
    )


def test_every_failure_comes_in_one_error_unless_the_user_overrides(made_up, capsys):
    made_up.remove("site/nvidia/cuda_nvcc")
    with pytest.raises(TrainerError, match=r"(?s)ptxas.*pip install.*libdevice.*pip install"):
        before_gpu_use()
    assert made_up.examine()[-1].status == "skipped"
    made_up.set(TRAINER_IGNORE_GPU_CHECKS=1)
    before_gpu_use()
    assert capsys.readouterr().err.count("warning:") == 2
    assert made_up.examine()[-1].status == "ok"


def test_nccl_and_shared_memory_matter_only_to_several_ranks(made_up, capsys):
    made_up.answer(NCCL=21805)
    made_up.free_space(64 << 20)
    before_gpu_use()
    assert not capsys.readouterr().err
    made_up.set(HOROVOD_SIZE=2, HOROVOD_LOCAL_SIZE=2)
    before_gpu_use()
    first, second = capsys.readouterr().err.splitlines()
    assert "NCCL 2.18.5" in first
    assert "/dev/shm has 64 MiB" in second


def test_tensorflow_is_not_imported():
    code = (
        "import sys; from trainer.doctor.quick import before_gpu_use\n"
        "before_gpu_use(); print(*sys.modules)"
    )
    env = os.environ | {"TRAINER_IGNORE_GPU_CHECKS": "1"}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    assert "trainer.doctor.xla" in loaded
    assert "tensorflow" not in loaded
