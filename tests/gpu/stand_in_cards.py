"""`python stand_in_cards.py FOLDER ARGUMENTS...`: the trainer, on a machine that lists two GPUs.

The cards do not exist. So when TensorFlow first starts its eager context or opens a session for a
GPU, this writes down the GPU options in force, and ends.
"""

import json
import os
import sys
import time
from pathlib import Path

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

import trainer
from trainer import launcher
from trainer.cli.main import main
from trainer.doctor import quick
from trainer.machine import hardware
from trainer.machine.quiet import tf

folder, arguments = Path(sys.argv[1]), sys.argv[2:]
listed, real_session = pywrap_tfe.TF_ListPhysicalDevices(), tf.compat.v1.Session


def note(what):
    options = context.context().config.gpu_options
    found = {"first": what, "visible": options.visible_device_list, "growth": options.allow_growth}
    (folder / f"{launcher.rank()}.json").write_text(json.dumps(found))
    for _ in range(600):  # The first rank to exit gets the other killed.
        if len(list(folder.glob("*.json"))) == (launcher.launched_size() or 1):
            break
        time.sleep(0.1)
    os._exit(0)


def session(graph, config):
    return (
        note("session") if config.device_count["GPU"] else real_session(graph=graph, config=config)
    )


os.environ.pop("CUDA_VISIBLE_DEVICES")
hardware.nvidia_cards = lambda: ["A100"] * 2
quick.before_gpu_use = lambda: None
pywrap_tfe.TF_ListPhysicalDevices = lambda: [
    *listed,
    *(b"/physical_device:GPU:%d" % n for n in (0, 1)),
]
tf.config.experimental.get_device_details = lambda card: {"compute_capability": (8, 0)}
context.Context.ensure_initialized = lambda self: note("eager context")
tf.compat.v1.Session = session
if arguments[0] == "load":
    trainer.load(arguments[1])
else:
    main(arguments)
