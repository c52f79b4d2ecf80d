"""The processes of a job, and how they decide together. One process alone needs no Horovod."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from trainer import console
from trainer.distributed.watchdog import Watchdog
from trainer.errors import TrainerError

T = TypeVar("T")


class Ranks:
    """A job of one process. `horovod_ranks.py` overrides what several have to do differently."""

    rank, size, local_rank, local_size = 0, 1, 0, 1
    transport = "no Horovod"

    def __init__(self, watchdog: Watchdog) -> None:
        self.watchdog = watchdog

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value]

    def together(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank, however long it takes. If it fails on one, it fails on all."""
        return work()

    def on_first(self, work: Callable[[], T]) -> T | None:
        """Run `work` on rank 0 while the others wait. They get None."""
        return self.together(work if self.rank == 0 else lambda: None)

    def from_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and give all ranks its result."""
        return self.gather(self.on_first(work))[0]  # type: ignore[return-value]

    # Graph building. Ranks match collectives by name, so all must build the same graph.

    def summed(self, tensor: Any, name: str) -> Any:
        return tensor

    def broadcast(self, tensor: Any, name: str) -> Any:
        """Rank 0's value of `tensor`."""
        return tensor

    def allreduce(self, tensors: Sequence[Any], name: str, compress: bool) -> Sequence[Any]:
        """Each tensor's sum over the ranks, in one exchange; as fp16 on the wire if `compress`."""
        return tensors

    def leave(self, error: TrainerError) -> int:
        """Report `error` once for the whole job, and return the exit status."""
        console.say(f"error: {error}")
        return error.exit_code
