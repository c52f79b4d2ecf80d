"""Replays the trainer's compiled step on a GPU, with JAX and no TensorFlow.

This is the `__main__` of the bundle that `make gpu-bundle` writes: `python gpu-replay.pyz`. It
checks BERT-Tiny's losses against the CPU's, and times BERT-base beside transformers.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs memory too.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
BUNDLE = sys.argv[0]
PEERS = ("eager", "compiled")


def read(name: str) -> bytes:
    with zipfile.ZipFile(BUNDLE) as bundle:
        return bundle.read(name)


class Replay:
    """One recorded run. Values are kept by name, as its schedules refer to them."""

    def __init__(self, name: str) -> None:
        import jax
        from jax.extend import backend

        jax.config.update("jax_enable_x64", True)
        self._jax, self.run = jax, json.loads(read(f"{name}/run.json"))
        self._arrays = dict(np.load(io.BytesIO(read(f"{name}/arrays.npz"))))
        began, device = time.perf_counter(), jax.devices()[0]
        self._programs = {
            key: device.client.compile_and_load(text, [device], backend.get_compile_options(1, 1))
            for key, text in self.run["programs"].items()
        }
        self.compile_seconds = time.perf_counter() - began
        self._values = {
            k: self._put(np.array(v, np.int64)) for k, v in self.run["constants"].items()
        }
        for number, variable in enumerate(self.run["variables"]):
            weights = self._arrays.get(f"weights_{number}")
            weights = _random(variable, number) if weights is None else weights
            self._values[f"weights_{number}"] = self._put(weights)
            for moment in ("adam_m", "adam_v"):
                self._values[f"{moment}_{number}"] = self._put(np.zeros_like(weights))
        self._rows = self.run["variables"][self.run["word_table"]]["shape"][0]
        self._word_gradient = jax.jit(jax.ops.segment_sum, static_argnums=2)
        self._add = jax.jit(lambda a, b: jax.tree.map(jax.numpy.add, a, b), donate_argnums=0)
        self._masks = jax.jit(self._drawn_masks)

    def send(self, number: int) -> list[dict[str, Any]]:
        """Start a step's arrays on their way to the device, as the trainer's input thread does."""
        return [
            {
                key: self._put(self._arrays[f"{number}_{at}_{key}"])
                for key in ("integers", "floats", "ids")
            }
            for at in range(len(self.run["steps"][number]["shapes"]))
        ]

    def step(self, number: int, sent: list[dict[str, Any]]) -> Any:
        """Enqueue a step. Returns its summed loss, which is still on the device."""
        step, values, total = self.run["steps"][number], self._values, None
        values |= self._recorded_masks(number) or self._masks(number)
        values["scale"] = self._put(np.float32(1 / step["terms"]))
        values["schedule"] = self._put(np.array(step["schedule"], np.float32))
        for shape, arrays in zip(step["shapes"], sent, strict=True):
            results = self._call_all(self.run["passes"][shape], values | arrays)
            found = {key: results[name] for key, name in self.run["outputs"].items()}
            by_token = found.pop("word_gradients")
            table = self._word_gradient(by_token, arrays["ids"], self._rows)
            found[f"gradient_{self.run['word_table']}"] = table
            total = found if total is None else self._add(total, found)
        assert total is not None
        updated = self._call_all(self.run["update"], values | total)
        values |= {name: updated[name] for name in self.run["update"][-1]["results"]}
        return total["loss"]

    def losses(self) -> list[float]:
        steps = enumerate(self.run["steps"])
        return [float(self.step(n, self.send(n))) / step["terms"] for n, step in steps]

    def tokens_per_second(self, passes: int) -> float:
        """Like the trainer, it waits for each step's loss and update before it starts the next."""
        count, sent = len(self.run["steps"]), self.send(0)
        began = 0.0
        for done in range((1 + passes) * count):  # The first pass warms up.
            began = time.perf_counter() if done == count else began
            loss = self.step(done % count, sent)
            sent = self.send((done + 1) % count)
            self._values["weights_0"].block_until_ready()
            if not np.isfinite(float(loss)):
                sys.exit(f"the loss is {float(loss)} after {done} steps")
        seconds = time.perf_counter() - began
        return passes * sum(step["tokens"] for step in self.run["steps"]) / seconds

    def _call_all(self, calls: list[dict[str, Any]], values: dict[str, Any]) -> dict[str, Any]:
        for call in calls:
            done = self._programs[call["program"]].execute_sharded(
                [values[n] for n in call["arguments"]]
            )
            results = (shards[0] for shards in done.disassemble_into_single_device_arrays())
            values.update(zip(call["results"], results, strict=True))
        return values

    def _recorded_masks(self, number: int) -> dict[str, Any]:
        found = {}
        for name, (shape, rate) in self.run["masks"].items():
            if (bits := self._arrays.get(f"{number}_{name}")) is not None:
                kept = np.unpackbits(bits, count=np.prod(shape)).reshape(shape)
                found[name] = self._put(kept.astype(np.float32) / np.float32(1 - rate))
        return found

    def _drawn_masks(self, number: int) -> dict[str, Any]:
        random = self._jax.random
        return {
            name: random.bernoulli(random.key(number), np.float32(1 - rate), shape).astype(
                "float32"
            )
            / (1 - rate)
            for name, (shape, rate) in self.run["masks"].items()
        }

    def _put(self, array: Any) -> Any:
        return self._jax.device_put(array)


def _random(variable: dict[str, Any], seed: int) -> np.ndarray:
    """A model that is too large to carry starts as a new one would. Its speed is the same."""
    random = np.random.default_rng(seed)
    starts: dict[str, Callable[[int], np.ndarray]] = {
        "NORMAL": lambda size: 0.02 * random.standard_normal(size, np.float32),
        "ONES": np.ones,
    }
    parts = [starts.get(start, np.zeros)(size) for size, start in variable["weights"]]
    return np.concatenate(parts, dtype=np.float32).reshape(variable["shape"])


def check_losses(name: str) -> dict[str, Any]:
    replay = Replay(name)
    gap = float(np.abs(np.array(replay.losses()) - replay.run["cpu_losses"]).max())
    steps, allowed = len(replay.run["steps"]), replay.run["tolerance"]
    print(
        f"{name}: {steps} losses are within {gap:.1e} of the CPU's (limit {allowed:.0e})",
        flush=True,
    )
    return {"gap": gap, "passed": gap <= allowed}


def time_beside_peer(name: str, options: argparse.Namespace) -> dict[str, Any]:
    replay = Replay(name)
    rates = {"trainer": [replay.tokens_per_second(options.passes) for _ in range(options.rounds)]}
    length, seconds = replay.run["mean_length"], replay.compile_seconds
    del replay
    for kind in options.peers:
        arguments = [BUNDLE, name, kind, options.passes, options.rounds]
        command = [options.peer_python, "-m", "peer", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": os.path.abspath(BUNDLE)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            print(f"{name}: the {kind} peer failed:\n{done.stderr[-1500:]}", flush=True)
        else:
            rates[kind] = json.loads(done.stdout.splitlines()[-1])
    rows = {side: [rate / length for rate in found] for side, found in rates.items()}
    for side, found in rows.items():
        spread = f"{min(found):,.1f} to {max(found):,.1f}"
        print(f"{name}: {side}: {np.median(found):,.1f} rows/s ({spread})")
    best = max(
        (np.median(found) for side, found in rows.items() if side != "trainer"), default=np.nan
    )
    ratio = float(np.median(rows["trainer"]) / best)
    print(f"{name}: {ratio:.2f} times the better peer; compiling took {seconds:.0f} s", flush=True)
    return {"rows_per_second": rows, "ratio": ratio, "passed": len(rows) > len(options.peers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="*", help="the recorded runs to replay (default: all)")
    parser.add_argument("--cpu", action="store_true", help="run with no GPU, to test the replay")
    parser.add_argument("--passes", type=int, default=5, help="over the batches, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has transformers")
    parser.add_argument("--json", metavar="FILE", help="also write the figures here, as they come")
    options = parser.parse_args()
    if options.cpu:
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    import jax

    device = jax.devices()[0]
    if device.platform == "cpu" and not options.cpu:
        sys.exit("JAX finds no GPU. Add --cpu to test the replay on the CPU.")
    print(f"{device.device_kind}, JAX {jax.__version__}", flush=True)
    results, recorded = {}, json.loads(read("runs.json"))
    for name in options.runs or recorded:
        results[name] = (
            check_losses(name) if recorded[name] == "losses" else time_beside_peer(name, options)
        )
        if options.json:
            with open(options.json, "w") as file:
                json.dump({"device": device.device_kind} | results, file, indent=2)
    if failed := [name for name, result in results.items() if not result["passed"]]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
