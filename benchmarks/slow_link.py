"""Bytes and seconds of a step between two network namespaces: `python -m benchmarks.slow_link`.

It needs root and iproute2. Two CPU ranks train over Gloo, on a link that `tc` slows down, with the
whole exchange and with `--gradient-rank`. The link's own counters give the bytes. Other flags go to
`trainer train`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from horovod.runner.common.util import hosts
from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

from trainer import demo
from trainer.models.pretrained import describe
from trainer.report.table import table
from trainer.training import heartbeat
from trainer.training.meter import WARM_UP_STEPS
from trainer.training.settings import DEFAULT_MODEL

ADDRESSES, LINK = ("10.0.0.1", "10.0.0.2"), "wire"


def run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True)


@contextmanager
def process(*words: object, **how: Any) -> Iterator[Any]:
    with subprocess.Popen(list(map(str, words)), **how) as started:
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def two_hosts() -> Iterator[list[list[str]]]:
    """This namespace and another. It yields the words that start a command in each."""
    sleeper = "unshare", "--net", "--uts", "sh", "-c", "echo; exec sleep infinity"
    with process(*sleeper, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        run(
            "ip",
            "link",
            "add",
            "name",
            LINK,
            "type",
            "veth",
            "peer",
            "name",
            LINK,
            "netns",
            other.pid,
        )
        ways = [[], ["nsenter", "--net", "--uts", f"--target={other.pid}"]]
        for way, address in zip(ways, ADDRESSES, strict=True):
            run(*way, "ip", "address", "add", f"{address}/24", "dev", LINK)
            run(*way, "hostname", address)  # Gloo also listens where this name leads.
            for device in (LINK, "lo"):
                run(*way, "ip", "link", "set", device, "up")
        yield ways


def measure(ways: list[list[str]], flags: Sequence[str], steps: int) -> tuple[float, float, str]:
    """The median seconds of a step, the bytes that rank 0 sends in one, and the run's advice."""
    slots = hosts.get_host_assignments([hosts.HostInfo(name, 1) for name in ADDRESSES], 2)
    server = RendezvousHTTPServer((ADDRESSES[0], 0), RendezvousHandler, False)
    server.init(slots)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as ranks:
        status, log = Path(folder, "status.json"), Path(folder, "log")
        shared = os.environ | {
            heartbeat.VARIABLE: str(status),
            "HOROVOD_CONTROLLER": "gloo",
            "HOROVOD_CPU_OPERATIONS": "gloo",
            "HOROVOD_GLOO_IFACE": LINK,
            "HOROVOD_GLOO_RENDEZVOUS_ADDR": ADDRESSES[0],
            "HOROVOD_GLOO_RENDEZVOUS_PORT": str(server.server_address[1]),
        }
        started, sink = [], ranks.enter_context(log.open("w"))
        for way, slot in zip(ways, slots, strict=True):
            own = {f"HOROVOD_{name.upper()}": str(value) for name, value in vars(slot).items()}
            words = *way, sys.executable, "-m", "trainer", *flags, f"--output={folder}/run"
            started.append(ranks.enter_context(process(*words, env=shared | own, stderr=sink)))
        times, sent = [], []
        for step in range(WARM_UP_STEPS, WARM_UP_STEPS + steps + 1):
            while not status.exists() or json.loads(status.read_text()).get("step", 0) < step:
                if any(each.poll() is not None for each in started):
                    sys.exit(log.read_text())
                time.sleep(0.005)
            times.append(time.perf_counter())
            sent.append(psutil.net_io_counters(pernic=True)[LINK].bytes_sent)
        advice = [line for line in log.read_text().splitlines() if "exchanging" in line]
    server.shutdown()
    seconds = statistics.median(b - a for a, b in itertools.pairwise(times))
    return seconds, (sent[-1] - sent[0]) / steps, "".join(advice)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--megabits", type=int, nargs="+", default=[1000, 250])
    parser.add_argument("--gradient-rank", type=int, default=16)
    parser.add_argument("--steps", type=int, default=6)
    given, others = parser.parse_known_args()
    if os.readlink("/proc/self/ns/uts") == os.readlink(f"/proc/{os.getppid()}/ns/uts"):
        # Start again in namespaces of its own, from which no hub can be reached.
        model = f"--model={describe(given.model).location.with_weights()}"
        again = sys.executable, "-m", "benchmarks.slow_link", *sys.argv[1:], model
        return run("unshare", "--net", "--uts", *again)
    flags = [f"--model={given.model}", f"--train={demo.FILES['train']}", "--dev-fraction=0"]
    flags += ["--max-steps=1000", "--threads=1", "--device=cpu", *others]
    lines = [["Mbit/s", "Exchange", "MB a step", "seconds a step"]]
    with two_hosts() as ways:
        for rate in given.megabits:
            for way in ways:
                limit = "tbf", "rate", f"{rate}mbit", "burst", "512kb", "latency", "100ms"
                run(*way, "tc", "qdisc", "replace", "dev", LINK, "root", *limit)
            for more in ([], [f"--gradient-rank={given.gradient_rank}"]):
                seconds, sent, advice = measure(ways, flags + more, given.steps)
                lines.append(
                    [str(rate), *(more or ["whole"]), f"{sent / 1e6:.1f}", f"{seconds:.2f}"]
                )
                print(*lines[-1], advice, file=sys.stderr)
    print(table(lines))


if __name__ == "__main__":
    main()
