"""Time an allreduce on the device that trains, and find out which network NCCL chose for it."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainer.distributed.ranks import Ranks
from trainer.doctor import child
from trainer.doctor.finding import Finding, failed, ok, warning
from trainer.doctor.report import RankReport, name_ranks
from trainer.errors import TrainerError
from trainer.machine.device import Device

_MEGABYTES = {"cpu": 32, "gpu": 128}  # Large enough that bandwidth, not latency, sets the time.
_REPEATS = 4  # The first also sets up the connections.
_BERT_BASE_MEGABYTES = 340  # Its 85 million weights outside the embeddings, in fp32.
_SLOW_SECONDS = 5  # for those
_TCP_PROVIDERS = ("tcp", "sockets")  # libfabric's, on a machine without a faster adapter


def measure(ranks: Ranks, device: Device) -> float | str:
    """The seconds of this rank's quickest allreduce, or what went wrong."""
    from trainer.distributed.session import Session
    from trainer.machine.quiet import tf

    with tf.Graph().as_default() as graph:
        one = tf.compat.v1.placeholder(tf.float32, [])
        ones = tf.fill([_MEGABYTES[device.kind] * 10**6 // 4], one)
        # A GPU only queues its work. Fetching a value that depends on it waits for the end.
        total = tf.reduce_min(ranks.summed(ones, "doctor"))
    session, seconds = Session(graph, device, ranks), []
    try:
        for _ in range(_REPEATS):
            began = time.perf_counter()
            found = session.run("an allreduce", total, {one: 1.0})
            seconds.append(time.perf_counter() - began)
    except TrainerError as error:
        return str(error).rstrip(".")
    finally:
        session.close()
    return min(seconds) if found == ranks.size else f"{ranks.size} ones summed to {found}"


def judge_speed(results: list[float | str], kind: str, transport: str) -> Finding:
    """Judge the allreduce by the slowest rank's result from `measure`."""
    if problems := [result for result in results if isinstance(result, str)]:
        fix = "Check that the machines reach each other on all ports."
        return failed("allreduce", f"on the {kind.upper()}: {problems[0]}", fix)
    seconds, megabytes = max(map(float, results)), _MEGABYTES[kind]
    for_bert = seconds * _BERT_BASE_MEGABYTES / megabytes
    found = (
        f"{megabytes} MB on the {kind.upper()} in {seconds * 1000:,.0f} ms over {transport}; "
        f"at that rate BERT-base's gradients take {for_bert:.2f} s a step"
    )
    if for_bert > _SLOW_SECONDS:
        fix = "Use a faster network, more GPUs on fewer machines, or a larger --batch-size."
        return warning("allreduce", found, fix)
    return ok("allreduce", found)


@contextmanager
def nccl_log() -> Iterator[Path]:
    """Yields the file that NCCL logs its choices to, if it first starts within the block."""
    is_wanted = os.environ.get("NCCL_DEBUG")  # The user wants to see it too.
    with (
        tempfile.NamedTemporaryFile(prefix="nccl-") as file,
        child.variables(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=file.name),
    ):
        try:
            yield Path(file.name)
        finally:
            if is_wanted:
                sys.stderr.write(file.read().decode(errors="replace"))


def nccl_network(log: str) -> str | None:
    """The network that NCCL's log names, such as `Socket` or `Libfabric (efa)`, if any."""
    network = re.search(r"NCCL INFO Using network (.+)", log)
    provider = re.search(r"NET/OFI Selected provider is ([\w-]+)", log, re.IGNORECASE)
    if network is None:
        return None
    name = network[1].strip()
    return f"{name} ({provider[1]})" if provider and "Libfabric" in name else name


def judge_network(networks: list[str | None], ranks: list[RankReport]) -> Iterator[Finding]:
    """Report the network that NCCL uses between machines, and warn if it is plain TCP."""
    if len({rank.host for rank in ranks}) == 1 or not any(networks):
        return
    tcp = ("Socket", *(f"({provider})" for provider in _TCP_PROVIDERS))
    slow = [r for r, name in zip(ranks, networks, strict=True) if (name or "").endswith(tcp)]
    if not slow:
        names = " and ".join(dict.fromkeys(filter(None, networks)))
        yield ok("nccl-network", f"NCCL uses {names} between machines")
        return
    where = "" if len(slow) == len(ranks) else f" on {name_ranks(slow)}"
    yield warning(
        "nccl-network",
        f"NCCL uses plain TCP between machines{where}",
        "If they have InfiniBand or EFA, give the workers that device and its libraries (see EFA "
        "in docs/cluster.md). Otherwise prefer more GPUs on fewer machines.",
    )
