"""The peers of `inference.py`. Run as a program, this exports the model for ONNX Runtime."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from trainer.inference.onnx import runtime

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
Logits = Callable[[dict[str, np.ndarray]], np.ndarray]


def peer(order: dict[str, Any], name: str, precision: str) -> Callable[[], Any]:
    """Reads the rows, tokenises them, and scores them in batches that are sorted by length."""
    logits = {"onnxruntime": _onnxruntime, "transformers": _transformers}[name](order, precision)
    tokenizer = tokenizers.Tokenizer.from_file(f"{order['model']}/tokenizer.json")
    tokenizer.enable_truncation(order["length"])
    tokenizer.no_padding()

    def padded(rows: list[list[int]]) -> dict[str, np.ndarray]:
        mask = np.arange(len(rows[-1])) < np.array([[len(row)] for row in rows])
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate(rows)
        return dict(zip(_INPUTS, (ids, mask.astype(np.int32), np.zeros_like(ids)), strict=True))

    def scores() -> Any:
        texts = [json.loads(line)["text"] for line in Path(order["data"]).read_bytes().splitlines()]
        ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        by_length, size = np.argsort([len(row) for row in ids]), order["batch_size"]
        batches = np.split(by_length, range(size, len(ids), size))
        found = np.concatenate([logits(padded([ids[row] for row in rows])) for rows in batches])
        return (1 / (1 + np.exp(-found[np.argsort(by_length)]))).tolist()

    return scores


def _onnxruntime(order: dict[str, Any], precision: str) -> Logits:
    session = runtime.session(Path(order["folder"], f"{precision}.onnx"), order["threads"])
    return lambda inputs: session.run(None, inputs)[0]


def _transformers(order: dict[str, Any], precision: str) -> Logits:
    """In bf16 the weights are too, which is faster than autocast."""
    import torch

    torch.set_num_threads(order["threads"])
    model = _model(order, "sdpa").to(torch.bfloat16 if precision == "bf16" else torch.float32)

    def logits(inputs: dict[str, np.ndarray]) -> np.ndarray:
        with torch.inference_mode():
            tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
            return model(**tensors).logits.float().numpy()

    return logits


def _model(order: dict[str, Any], attention: str) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    kind = transformers.BertForSequenceClassification
    return kind.from_pretrained(order["model"], attn_implementation=attention).eval()


def export(order: dict[str, Any]) -> None:
    """Write fp32.onnx, fused by ONNX Runtime's optimiser for BERT, and then int8.onnx."""
    import onnx
    import torch
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    model, folder = _model(order, "eager"), Path(order["folder"])  # SDPA would not be fused.
    config, plain = model.config, folder / "plain.onnx"
    ids = torch.ones((2, 9), dtype=torch.int64)
    torch.onnx.export(
        model,
        (ids, ids.triu().flip(1), 0 * ids),
        plain,
        input_names=list(_INPUTS),
        dynamic_axes={name: {0: "batch", 1: "length"} for name in _INPUTS},
        opset_version=17,
        dynamo=False,  # The optimiser's patterns are those of the tracing exporter.
    )
    sizes = config.num_attention_heads, config.hidden_size
    fused = optimizer.optimize_model(str(plain), "bert", *sizes)
    fused.change_graph_inputs_to_int32()
    counts = {kind: count for kind, count in fused.get_fused_operator_statistics().items() if count}
    print(f"ONNX Runtime's optimiser fused: {counts}")
    if counts.get("Attention") != config.num_hidden_layers:
        sys.exit("It left attention unfused, so the peer would not be at its best.")
    fused.save_model_to_file(str(folder / "fp32.onnx"))
    plain.unlink()
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(folder / "fp32.onnx", folder / "int8.onnx", extra_options=options)


if __name__ == "__main__":
    export(json.loads(sys.argv[1]))
