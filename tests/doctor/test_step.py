import json
import time
from contextlib import suppress

import psutil
import pytest

from trainer.doctor import step

STUCK = """
import subprocess
helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
with open("processes", "w") as file:
    print(os.getpid(), helper.pid, file=file)
print("W0000 Can't find libdevice directory ${CUDA_DIR}/nvvm/libdevice.", file=sys.stderr)
def compile_step():
    time.sleep(600)
compile_step()
"""


def test_a_hang_becomes_a_diagnosis_and_leaves_no_process(made_up):
    made_up.trial(STUCK)
    words = ["did not end in 2s", "at compile_step", "Can't find libdevice", "nvidia-cuda-nvcc"]
    made_up.finds("failed", "training-step", *words, findings=[step.take("gpu", 2)])
    for number in (made_up.root / "processes").read_text().split():
        deadline = time.monotonic() + 60
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(int(number)).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.01)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("os.kill(os.getpid(), 9)", "memory limit"),
        ("import resource; resource.setrlimit(4, (0, 0)); os.kill(os.getpid(), 4)", "AVX"),
        ("sys.exit('CUDA_ERROR_OUT_OF_MEMORY')", "Stop what else"),
        ("raise ValueError('odd')", "it said: ValueError: odd"),
        ("pass", "exited with status 0"),
        ("print(json.dumps({'device': 'cpu', 'loss': 1, 'seconds': 1}))", "ran on cpu"),
        ("print(json.dumps({'device': 'gpu', 'loss': float('nan'), 'seconds': 1}))", "loss of nan"),
    ],
)
def test_a_step_that_goes_wrong(made_up, code, words):
    made_up.trial(code)
    made_up.finds("failed", "training-step", words, findings=[step.take("gpu", 60)])


@pytest.mark.parametrize(("visible", "own"), [(None, "1"), ("GPU-bb,GPU-aa", "GPU-aa")])
def test_each_rank_tries_its_own_card_alone(made_up, visible, own):
    made_up.set(HOROVOD_LOCAL_RANK=1, OMPI_COMM_WORLD_SIZE=2, PMIX_RANK=1)
    made_up.set(**{"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    made_up.trial("with open('seen', 'w') as file: json.dump(dict(os.environ), file)")
    made_up.examine()
    seen = json.loads((made_up.root / "seen").read_text())
    assert seen["CUDA_VISIBLE_DEVICES"] == own
    assert "cuda_nvcc" in seen["XLA_FLAGS"]
    assert not [name for name in seen if name.startswith(("HOROVOD", "OMPI", "PMI"))]
