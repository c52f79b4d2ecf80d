"""Copy mpirun's stderr to the pod's log, without a warning that means nothing."""

from __future__ import annotations

import os
import re
import select
import subprocess
import sys

# mpirun and the ssh that it forks both move ssh to a process group of its own. On a busy node ssh
# can be first, and Open MPI 4 then reports "Permission denied", which no setting turns off.
_LOST_RACE = re.compile(
    rb"\[[^]\s]+\] plm:rsh: Warning: setpgid\(\d+,\d+\) failed in parent with errno=[^(\n]*\(13\)\n"
)
_WHOLE_PIPE = 1 << 20  # A read that empties the pipe never cuts the warning, one write, in two.


def copy_errors(mpirun: subprocess.Popen[bytes]) -> None:
    """Pass bytes on as they come, until mpirun has ended and all that it wrote is out.

    The end of the pipe is not waited for: an ssh to a lost node can hold it open for a minute.
    """
    assert mpirun.stderr
    with mpirun.stderr as pipe:
        while True:
            ended = mpirun.poll() is not None
            if select.select([pipe], [], [], 0 if ended else 0.2)[0]:
                if not (chunk := os.read(pipe.fileno(), _WHOLE_PIPE)):
                    return
                sys.stderr.buffer.write(_LOST_RACE.sub(b"", chunk))
                sys.stderr.buffer.flush()
            if ended:
                return
