"""One side of `inference.py`. It makes a pass at once, and another for each line that it reads."""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from trainer import console


def ours(order: dict[str, Any], precision: str) -> Callable[[], Any]:
    """What `trainer predict` does, but for writing the records."""
    from trainer.cli import predict
    from trainer.distributed.start import start

    flags = [f"--{name}={order[name]}" for name in ("model", "data", "threads")]
    flags += [f"--precision={precision}", "--device=cpu", "--output=unused", *order["flags"]]
    settings = predict.resolve(flags)
    ranks, device = start(settings.machine)
    from trainer.data import stream
    from trainer.inference import forward, saved
    from trainer.inference.predictor import HEAD, Predictor

    model = saved.read_trained(settings.model)
    predictor = Predictor(
        model, [HEAD], ranks, device, settings.machine, settings.batch_size, rows=0
    )
    schema = model.card.schema()

    def scores() -> Any:
        with console.redirected(lambda line: None):
            rows = stream.chunks(settings.data, settings.read, forward.ROWS_AT_ONCE, schema)
            chunks = map(predictor.predict, rows)
            return [list(record["scores"].values()) for chunk in chunks for record in chunk]

    return scores


def main(order: dict[str, Any], name: str, precision: str) -> None:
    if name == "trainer":
        scores = ours(order, precision)
    else:
        from benchmarks.inference_peers import peer

        scores = peer(order, name, precision)
    for _ in itertools.chain(["the warm-up"], sys.stdin):
        began, cpu_began = time.perf_counter(), time.process_time()
        found = {"scores": scores(), "seconds": time.perf_counter() - began}
        print(json.dumps(found | {"cpu_seconds": time.process_time() - cpu_began}), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), *sys.argv[2:])
