"""Replays the trainer's compiled programs on a GPU, with JAX and no TensorFlow.

This is the `__main__` of the bundle that `make gpu-bundle` writes: `python gpu-replay.pyz`. It
checks the kernels and BERT-Tiny's losses, and times training, prediction and the CRF beside peers.
"""

from __future__ import annotations

import argparse
import io
import json
import lzma
import os
import subprocess
import sys
import tempfile
import time
import traceback
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from subprocess import PIPE
from typing import IO, Any

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peers need memory too.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
BUNDLE = sys.argv[0]
PEERS = ("eager", "compiled", "graphs", "expert")
Figures = dict[str, Any]


def read(name: str) -> bytes:
    with zipfile.ZipFile(BUNDLE) as bundle:
        return bundle.read(name)


class Replay:
    """One recorded run, with its programs compiled and its variables on the device."""

    def __init__(self, name: str) -> None:
        import jax
        from jax.extend import backend

        jax.config.update("jax_enable_x64", True)
        self.name, self.run, self._put = name, json.loads(read(f"{name}/run.json")), jax.device_put
        self.arrays = dict(np.load(io.BytesIO(read(f"{name}/arrays.npz"))))
        began, device = time.perf_counter(), jax.devices()[0]

        def compiled(text: str) -> Any:
            return device.client.compile_and_load(text, [device], backend.get_compile_options(1, 1))

        texts = json.loads(lzma.decompress(read(f"{name}/programs.json.xz")))
        with ThreadPoolExecutor() as pool:
            self._programs = dict(zip(texts, pool.map(compiled, texts.values()), strict=True))
        self.compile_seconds = time.perf_counter() - began
        self._values: dict[str, Any] = {}
        random = np.random.default_rng(0)
        for key, variable in self.run["variables"].items():
            value = self.arrays.get(key, np.zeros(variable["shape"], np.float32))
            if parts := variable.get("random"):
                drawn = [mean + by * random.standard_normal(n, np.float32) for n, mean, by in parts]
                value = np.concatenate(drawn).reshape(variable["shape"])
            value = self._values[variable["copy"]] if "copy" in variable else self._put(value)
            self._values[key] = value.astype(variable["dtype"])

    def send(self, call: dict[str, Any]) -> list[Any]:
        return [self._put(self.arrays[name]) for name in call["arrays"]]

    def start(self, call: dict[str, Any], sent: list[Any] | None = None) -> list[Any]:
        """Its results, which may not be ready yet."""
        names, updates = call["variables"], call["updates"]
        given = [*map(self._values.__getitem__, names), *(sent or self.send(call))]
        done = self._programs[call["program"]].execute_sharded(given)
        found = [shards[0] for shards in done.disassemble_into_single_device_arrays()]
        self._values.update(zip(names[:updates], found, strict=False))
        return [found[updates + place] for place in call["results"]]

    def train(self) -> list[float]:
        """As the trainer does: send a window's batches, start its steps, then read their losses."""
        losses: list[float] = []
        for window in self.run["windows"]:
            for name, value in window["opening"].items():
                self._values[name] = self._put(np.array(value, np.float32))
            for call, sent in [(call, self.send(call)) for call in window["calls"]]:
                self.start(call, sent)
            rows = np.asarray(self._values[self.run["results"]])[: len(window["terms"])]
            if not np.isfinite(rows).all():
                raise ArithmeticError(f"a step was skipped: the losses and norms are {rows[:, :2]}")
            losses += (rows[:, 0] / window["terms"]).tolist()
        return losses

    def predict(self) -> None:
        """As the trainer does, with two micro-batches under way."""
        waiting: list[Any] = []
        for call in [*self.run["calls"], None]:
            before, waiting = waiting, self.start(call) if call else []
            if not all(np.isfinite(np.asarray(x)).all() for x in before):
                raise ArithmeticError("an output is not finite")


def check_kernels(replay: Replay, options: argparse.Namespace) -> Figures:
    (found,) = replay.start(replay.run["calls"][0])
    errors, allowed = np.asarray(found), replay.run["tolerance"]
    worst = replay.run["names"][errors.argmax()]
    print(f"{replay.name}: the most is {errors.max():.1e} (limit {allowed}), for {worst}")
    return {"error": float(errors.max()), "passed": bool(errors.max() <= allowed)}


def check_losses(replay: Replay, options: argparse.Namespace) -> Figures:
    expected, allowed = replay.run["cpu_losses"], replay.run["tolerance"]
    gap = float(np.abs(np.array(replay.train()) - expected).max())
    print(
        f"{replay.name}: {len(expected)} losses are within {gap:.1e} of the CPU's (limit {allowed})"
    )
    return {"gap": gap, "passed": gap <= allowed}


def time_model(replay: Replay, options: argparse.Namespace) -> Figures:
    run, is_training = replay.run, replay.run["kind"] == "training"
    tokens = sum(each["tokens"] for each in run["windows"]) if is_training else run["tokens"]
    kinds = [kind for kind in options.peers if is_training or kind != "expert"]
    peers = _warmed_up(replay.name, kinds, options)
    seconds = _timed(replay.train if is_training else replay.predict, options)
    rates = {"trainer": [tokens / each for each in seconds]}
    rates |= {kind: timed() for kind, timed in peers.items()}
    rows = {side: [rate / run["mean_length"] for rate in found] for side, found in rates.items()}
    middle = {side: float(np.median(found)) for side, found in rows.items() if found}
    for side, rate in middle.items():
        spread = f"{min(rows[side]):,.1f} to {max(rows[side]):,.1f}"
        print(f"{replay.name}: {side}: {rate:,.1f} rows/s ({spread})")
    ours, expert = middle.pop("trainer"), middle.pop("expert", np.nan)
    ratios = {"transformers": ours / max(middle.values(), default=np.nan), "expert": ours / expert}
    ratios = {side: ratio for side, ratio in ratios.items() if not np.isnan(ratio)}
    times = ", ".join(f"{ratio:.2f} times {side}" for side, ratio in ratios.items())
    print(f"{replay.name}: {times}; compiling took {replay.compile_seconds:.0f} s")
    return {"rows_per_second": rows, "ratios": ratios, "passed": all(rates.values())}


def time_crf(replay: Replay, options: argparse.Namespace) -> Figures:
    figures, theirs = {}, _warmed_up(replay.name, ["crf"], options)["crf"]()
    for (name, call), peer in zip(replay.run["calls"].items(), theirs or [np.nan] * 2, strict=True):
        sent = replay.send(call)
        found = [np.asarray(x, float) for x in replay.start(call, sent)]
        expected = [replay.arrays[f"{name}_{number}"] for number in range(len(found))]
        pairs = zip(found, expected, strict=True)
        error = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))

        def work(call: Any = call, sent: Any = sent) -> None:
            replay.start(call, sent)[0].block_until_ready()

        ours = float(np.median(_timed(work, options)))
        figures[name] = {"error": error, "seconds": ours, "peer_seconds": peer}
        times = f"{ours * 1e3:.2f} ms, and {peer * 1e3:.1f} in pytorch-crf"
        print(f"{replay.name}: {name}: {times}; {error:.0e} from the CPU's")
    # A near tie may go either way, and TF32 rounds the gradient of the transitions.
    passed = figures["loss"]["error"] <= 2e-3 and figures["decoding"]["error"] <= 0.05
    return figures | {"passed": passed and bool(theirs)}


def _timed(work: Callable[[], object], options: argparse.Namespace) -> list[float]:
    """The seconds of one pass, in each round. The first pass warms up."""
    work()
    found = []
    for _ in range(options.rounds):
        began = time.perf_counter()
        for _ in range(options.passes):
            work()
        found.append((time.perf_counter() - began) / options.passes)
    return found


def _warmed_up(
    name: str, kinds: Sequence[str], options: argparse.Namespace
) -> dict[str, Callable[[], list[float]]]:
    """The peers compile side by side, in processes of their own, and then wait to be timed.

    One that fails gives no figures.
    """

    def timed(kind: str, peer: subprocess.Popen[str], log: IO[str]) -> list[float]:
        said, _ = peer.communicate("go\n")
        if peer.returncode:
            log.seek(0)
            print(f"{name}: the {kind} peer failed:\n{log.read()[-1500:]}")
            return []
        return json.loads(said.splitlines()[-1])

    started, environment = {}, os.environ | {"PYTHONPATH": os.path.abspath(BUNDLE)}
    for kind in kinds:
        arguments, log = [BUNDLE, name, kind, options.passes, options.rounds], _scratch()
        command = [options.peer_python, "-m", "peer", *map(str, arguments)]
        started[kind] = (
            subprocess.Popen(
                command, env=environment, text=True, stdin=PIPE, stdout=PIPE, stderr=log
            ),
            log,
        )
    for peer, _ in started.values():
        assert peer.stdout is not None
        while peer.stdout.readline() not in ("ready\n", ""):
            pass
    return {kind: partial(timed, kind, *each) for kind, each in started.items()}


def _scratch() -> IO[str]:
    return tempfile.TemporaryFile("w+")


KINDS = {"kernels": check_kernels, "losses": check_losses, "crf": time_crf}


def main() -> None:
    recorded = json.loads(read("runs.json"))
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="*", help=f"those that begin so, of: {', '.join(recorded)}")
    parser.add_argument("--cpu", action="store_true", help="run with no GPU, to test the replay")
    parser.add_argument("--passes", type=int, default=5, help="over the batches, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has transformers")
    parser.add_argument("--json", metavar="FILE", help="also write the figures here, as they come")
    options = parser.parse_args()
    if not (chosen := [name for name in recorded if name.startswith(tuple(options.runs or [""]))]):
        parser.error(f"the runs are: {', '.join(recorded)}")
    if options.cpu:
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    os.environ["XLA_FLAGS"] = f"{read('xla_flags').decode()} {os.environ.get('XLA_FLAGS', '')}"
    import jax

    device = jax.devices()[0]
    if device.platform == "cpu" and not options.cpu:
        sys.exit("JAX finds no GPU. Add --cpu to test the replay on the CPU.")
    print(f"{device.device_kind}, JAX {jax.__version__}")
    results = {}
    for name in chosen:
        try:
            replay = Replay(name)
            results[name] = KINDS.get(replay.run["kind"], time_model)(replay, options)
        except Exception:  # Time on a card is short, so the other runs go on.
            traceback.print_exc(limit=-3)
            results[name] = {"passed": False}
        sys.stdout.flush()
        if options.json:
            with open(options.json, "w") as file:
                json.dump({"device": device.device_kind} | results, file, indent=2)
    if failed := [name for name, result in results.items() if not result["passed"]]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
