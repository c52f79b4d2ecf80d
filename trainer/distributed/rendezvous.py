"""Meets the other ranks at the start of a job, and ends a job that fails with one message."""

from __future__ import annotations

import os
import time

from trainer import console, launcher
from trainer.distributed.ranks import Ranks
from trainer.distributed.watchdog import Watchdog
from trainer.errors import FlagError, TrainerError
from trainer.machine.settings import MachineSettings

_joined: list[Ranks] = []


class NoHorovod(TrainerError):
    """A launcher started several ranks, and they cannot talk."""


def join(stall_timeout: float = MachineSettings.stall_timeout) -> Ranks:
    """Meet the other ranks, if a launcher started any. Later calls return the same object."""
    if not _joined:
        _joined.append(_meet(Watchdog(stall_timeout)))
    return _joined[0]


def fail(error: TrainerError) -> int:
    """End a launched job with one message. Ranks that are still starting get to hear of it."""

    def announce() -> None:
        raise error

    try:
        if not _joined and not isinstance(error, NoHorovod) and not launcher.obstacle():
            join().together(announce)
    except TrainerError as agreed:
        error = error if isinstance(agreed, NoHorovod) else agreed
    if _joined:
        return _joined[0].leave(error)
    if launcher.local_rank() == 0:
        console.say(f"error: {error}", any_rank=True)
    else:
        time.sleep(3)  # The first rank to exit gets all killed, so let the speaker go first.
    return error.exit_code


def _meet(watchdog: Watchdog) -> Ranks:
    if obstacle := launcher.obstacle():
        raise FlagError(obstacle)
    if launcher.launched_size() is None:
        return Ranks(watchdog)
    os.environ.update(
        # Fixed groups keep the order of summation, and so the bits, the same from run to run.
        HOROVOD_DISABLE_GROUP_FUSION="1",
        # Horovod's own stall check only warns, and its time limit on Gloo takes no account of
        # slow starts. The watchdog replaces both.
        HOROVOD_STALL_CHECK_DISABLE="1",
        HOROVOD_GLOO_TIMEOUT_SECONDS=str(int(watchdog.seconds) + 300),
    )
    os.environ.setdefault("HOROVOD_LOG_LEVEL", "fatal")
    os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")  # Or waiting ranks burn a core.
    try:
        from trainer.distributed.horovod_ranks import HorovodRanks

        return HorovodRanks(watchdog)
    except Exception as error:  # A build for another TensorFlow fails in many ways.
        cause = str(error).strip().partition("\n")[0][:300]
        raise NoHorovod(
            f"a launcher started {console.count(launcher.launched_size() or 1, 'rank')}, but "
            f"Horovod does not load ({cause}). Run `trainer install-horovod` in this environment, "
            "or start one process without a launcher."
        ) from None
