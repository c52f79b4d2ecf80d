"""The whole of `predict`, from a file to a file, beside `datasets.map` and transformers' pipeline.

    python -m benchmarks.predict_peers [--rows 5000] [--precision fp32 bf16] [--batch-size 32 128]

The rows and the model are those of `predict_scale.py`. Each side is a new process with one thread,
and is timed in CPU-seconds from its start, imports included. A peer sorts the rows by length,
writes Parquet in input order, and counts at its best batch size. The labels are compared.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from pyarrow import parquet

PEERS = ("datasets.map", "pipeline")


def peer(name: str, model: str, data: str, output: str, precision: str, batch_size: str) -> None:
    import datasets
    import torch
    import transformers

    torch.set_num_threads(1)
    kind, size = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision], int(batch_size)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    net = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype=kind).eval()
    rows = datasets.Dataset.from_json(data, keep_in_memory=True, cache_dir=f"{output}.cache")
    ids = tokenizer(list(rows["text"]), truncation=True)["input_ids"]
    order = np.argsort(list(map(len, ids)), kind="stable")

    def scored(places: list[int]) -> dict[str, object]:
        inputs = tokenizer.pad({"input_ids": [ids[at] for at in places]}, return_tensors="pt")
        with torch.inference_mode():
            scores = net(**inputs).logits.float().softmax(1).numpy()
        return {"label": [net.config.id2label[at] for at in scores.argmax(1)], "scores": scores}

    if name == "pipeline":
        classify = transformers.pipeline("text-classification", net, tokenizer=tokenizer)
        texts = list(rows.select(order)["text"])
        lists = classify(texts, batch_size=size, top_k=None, truncation=True)
        found = datasets.Dataset.from_list([{"label": x[0]["label"], "scores": x} for x in lists])
    else:
        found = datasets.Dataset.from_dict({"at": order}).map(
            scored, input_columns="at", batched=True, batch_size=size, new_fingerprint="scored"
        )  # With a fingerprint given, it does not hash the model.
    table = found.data.table.take(np.argsort(order))
    parquet.write_table(table.append_column("id", rows.data["id"]), output)


def cpu_seconds(*command: object) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, one = used(), dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
    words = [sys.executable, "-m", *map(str, command)]
    done = subprocess.run(words, env=os.environ | one, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return used() - before


def main() -> None:
    from benchmarks.predict_scale import write_model, write_rows

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--batch-size", nargs="+", default=["32", "128"])
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    arguments = parser.parse_args()
    print(
        "| Side | Precision | CPU-seconds | Times the trainer's | Same labels |\n"
        + "|---" * 5
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        model, out = write_model(Path(folder, "model")), Path(folder, "out.parquet")
        data = write_rows(Path(folder, "rows.jsonl"), arguments.rows)
        for precision in arguments.precision:
            flags = "--model", model, "--data", data, "--output", out, "--precision", precision
            ours = cpu_seconds("trainer", "predict", *flags, "--threads", 1, "--overwrite")
            labels = parquet.read_table(out)["label"].to_numpy()
            print(f"| trainer | {precision} | {ours:.1f} | | |", flush=True)
            for name in arguments.peers:
                side = "benchmarks.predict_peers", "peer", name, model, data, out, precision
                best = min(cpu_seconds(*side, size) for size in arguments.batch_size)
                same = np.mean(parquet.read_table(out)["label"].to_numpy() == labels)
                figures = f"{best:.1f} | {best / ours:.2f} | {same:.1%}"
                print(f"| {name} | {precision} | {figures} |", flush=True)


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
