"""Huge pages for large tensors, where the kernel gives them only to those who ask.

Products over tensors of many megabytes miss the TLB far less with them. glibc asks for them if
it is told to at the very start of a process, so the command starts itself once more.
"""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from pathlib import Path

TUNABLE = "glibc.malloc.hugetlb"


def restart_with_them() -> None:
    """Returns if there is nothing to gain, or if the user has set the tunable either way."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if TUNABLE in tunables or platform.libc_ver()[0] != "glibc":
        return
    with contextlib.suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            env = os.environ | {"GLIBC_TUNABLES": f"{tunables}:{TUNABLE}=1".lstrip(":")}
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)
