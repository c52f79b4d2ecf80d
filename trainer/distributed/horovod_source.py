"""Horovod's last release, and the edits that it needs on current TensorFlow and toolchains."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from trainer.errors import TrainerError

VERSION = "0.28.1"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"

_GLOO_RUN = "horovod/runner/gloo_run.py"
# A remote rank reads its environment from ssh's input. The shell's own printf has no command line.
_THROUGH_SSH = """\
            local_env["HOROVOD_EXPORTS"] = "".join(
                f"command export {name}={quote(value)} 2> /dev/null; "
                for name, value in rank_env.items()
                if name.isidentifier() and env_util.is_exportable(name))
            command = "sh -c " + quote('eval "$(cat)"; exec ' + command)
"""


class Edit(NamedTuple):
    file: str
    pattern: str
    replacement: str


def edits(with_mpi: bool) -> list[Edit]:
    ops = "horovod/tensorflow/mpi_ops.cc"
    checks = "horovod/common/util.py"
    mpi_usable = '__import__("shutil").which("mpirun") is not None' if with_mpi else "False"
    return [
        # The XLA collectives no longer compile, and the trainer keeps collectives outside XLA.
        Edit("horovod/tensorflow/CMakeLists.txt", r".*xla_mpi_ops\.cc.*\n", ""),
        # TensorFlow removed AsGpuStreamValue and moved the header that declares streams.
        Edit(
            ops,
            r"(?s)// Forward declaration of AsGpuStreamValue.*?#endif // TENSORFLOW_VERSION[^\n]*",
            '#include "xla/stream_executor/stream.h"\n'
            "static GpuStreamHandle StreamHandle(stream_executor::Stream* stream) {\n"
            "  return static_cast<GpuStreamHandle>(stream->platform_specific_handle().stream);\n"
            "}",
        ),
        Edit(ops, r"stream_executor::gpu::AsGpuStreamValue", "StreamHandle"),
        # From gcc 13 on, these headers are no longer included by accident.
        Edit("horovod/common/common.h", r"#include <string>", r"#include <stdexcept>\n\g<0>"),
        Edit("horovod/common/group_table.h", r"#include <queue>", r"\g<0>\n#include <string>"),
        # CMake 4 refuses projects that ask for a version below 3.5.
        Edit("third_party/gloo/CMakeLists.txt", r"VERSION 2\.8\.12", "VERSION 3.5"),
        # Python 3.12 has no distutils.
        Edit(
            "horovod/runner/js_run.py",
            r"from distutils\.spawn import find_executable",
            "from shutil import which as find_executable",
        ),
        # Debug information only slows the build and swells the wheel.
        Edit("CMakeLists.txt", r'REPLACE "-O2" "-O3"', 'REPLACE "-O2 -g" "-O3"'),
        # horovodrun would import TensorFlow (slowly and noisily) to learn how it was built, and
        # then choose MPI even on a machine that has no mpirun.
        Edit(checks, r"def mpi_built\(.*\n", rf"\g<0>    return {mpi_usable}\n"),
        Edit(checks, r"def gloo_built\(.*\n", r"\g<0>    return True\n"),
        # A rank that fails has said why; the launcher need not add a traceback of its own.
        Edit(_GLOO_RUN, r"RuntimeError(?=\('Horovod detected)", "SystemExit"),
        *_private_environment(),
    ]


def _private_environment() -> list[Edit]:
    """Gloo's launcher would put every variable on a command line, which all users can read."""
    return [
        Edit(_GLOO_RUN, r"(?s)env=' '\.join\(\['%s=%s'.*?\]\),", "env='',"),
        Edit(_GLOO_RUN, r"_exec_command_fn\(settings\)", "_exec_command_fn(settings, env)"),
        Edit(
            _GLOO_RUN,
            r"( +)if host_address not in local_addresses:\n",
            r"\1rank_env = dict(env, PYTHONUNBUFFERED='1')\n"
            r"\1local_env = {**os.environ, **rank_env}\n\g<0>" + _THROUGH_SSH,
        ),
        Edit(
            _GLOO_RUN,
            r"command = (?=get_remote_command\()",
            """command = 'printf %s "$HOROVOD_EXPORTS" | ' + """,
        ),
        Edit(_GLOO_RUN, r"safe_shell_exec\.execute\(command,", r"\g<0> env=local_env,"),
    ]


def apply(source: Path, changes: list[Edit]) -> None:
    for edit in changes:
        path = source / edit.file
        text, found = re.subn(edit.pattern, edit.replacement, path.read_text(encoding="utf-8"))
        if not found:
            raise TrainerError(f"{edit.file} is not as in Horovod {VERSION}: no {edit.pattern!r}")
        path.write_text(text, encoding="utf-8")
