"""Our build of horovodrun hands the ranks their environment without showing it to other users."""

import json
import os
import subprocess
import sys

SECRET = "hunter2 'quoted' $HOME\nsecond line"
RANK = """
import json, os, pathlib, psutil, sys
me = psutil.Process()
seen = {"value": os.environ.get("SOME_KEY"), "lines": [p.cmdline() for p in (me, *me.parents())]}
pathlib.Path(sys.argv[1], os.environ["HOROVOD_RANK"] + ".json").write_text(json.dumps(seen))
"""
# Drops the options and the host, and runs the rest with a bare environment, as sshd does.
SSH = '#!/bin/sh\necho "$@" > "$0.argv"; shift 5; env -i PATH=/usr/bin:/bin sh -c "$*"\n'
ON_ANOTHER_HOST = """
import os, sys, types
from horovod.runner import gloo_run
settings = types.SimpleNamespace(
    hosts="127.0.0.2:1", num_proc=1, verbose=0, output_filename=None, elastic=False, ssh_port=None,
    ssh_identity_file=None, prefix_output_with_timestamp=False,
)
gloo_run.gloo_run(settings, ["lo"], dict(os.environ), "127.0.0.1", sys.argv[1:])
"""


def check_launch(launcher, folder, ranks):
    env = {**os.environ, "SOME_KEY": SECRET, "PATH": f"{folder}:{os.environ['PATH']}"}
    command = [sys.executable, *launcher, sys.executable, "-c", RANK, str(folder)]
    subprocess.run(command, env=env, check=True, timeout=120)
    for rank in range(ranks):
        seen = json.loads((folder / f"{rank}.json").read_text())
        assert seen["value"] == SECRET
        assert "hunter2" not in str(seen["lines"])


def test_local_ranks(tmp_path):
    check_launch(["-m", "horovod.runner.launch", "--gloo", "-np", "2"], tmp_path, ranks=2)


def test_a_rank_behind_ssh(tmp_path):
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    check_launch(["-c", ON_ANOTHER_HOST], tmp_path, ranks=1)
    assert "127.0.0.2" in (given := (tmp_path / "ssh.argv").read_text())
    assert "hunter2" not in given
