"""Use exports as a server would, in a process that cannot import the trainer or Horovod.

Arguments: a JSON file of texts, then export folders. Prints each export's results as JSON.
"""

import json
import sys
from pathlib import Path

sys.modules.update(trainer=None, horovod=None)

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import tensorflow as tf  # noqa: E402
import tokenizers  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402


def frozen(folder):
    with tf.Graph().as_default() as graph:
        definition = tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes())
        tf.import_graph_def(definition, name="")
    session = tf.compat.v1.Session(graph=graph)
    return lambda inputs: session.run("scores:0", {f"{k}:0": v for k, v in inputs.items()})


def saved(folder):
    model = tf.saved_model.load(str(folder))

    def run(inputs):
        tensors = {k: tf.constant(v) for k, v in inputs.items()}
        return model.signatures["serving_default"](**tensors)["scores"].numpy()

    return run


def in_onnx(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda inputs: session.run(["scores"], inputs)[0]


def from_graph(run, folder, rows):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def encode(rows):
        encoded = tokenizer.encode_batch(rows)
        return {k: np.int32([getattr(e, field) for e in encoded]) for k, field in fields.items()}

    def changed(change):
        return run({name: change(array) for name, array in encode(rows).items()})

    return {
        "together": run(encode(rows)),
        "one by one": np.concatenate([run(encode([row])) for row in rows]),
        "padded beyond the positions": changed(lambda x: np.pad(x, [(0, 0), (0, 200)])),
        "padded on the left": changed(lambda x: np.pad(x, [(0, 0), (3, 0)])),
        "among rows of zeros": changed(lambda x: np.pad(x, [(1, 2), (0, 0)]))[1:-2],
        "no rows": changed(lambda x: x[:0]),
    }


def from_transformers(folder, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = getattr(transformers, config.architectures[0])
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    inputs = tokenizer(rows, padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        outputs = model(**inputs)
    if "logits" not in outputs:
        mask = inputs["attention_mask"][..., None]
        found = (outputs.last_hidden_state * mask).sum(1) / mask.sum(1)
    elif config.problem_type == "multi_label_classification":
        found = outputs.logits.sigmoid()
    else:
        found = outputs.logits.softmax(1)
    unmatched = sorted({*loading["missing_keys"], *loading["unexpected_keys"]})
    return {"together": found, "unmatched": unmatched, "labels": list(config.id2label.values())}


def results(folder, rows):
    form = json.loads((folder / "export.json").read_text())["format"]
    if form == "huggingface":
        return from_transformers(folder, rows)
    return from_graph(
        {"pb": frozen, "savedmodel": saved, "onnx": in_onnx}[form](folder), folder, rows
    )


if __name__ == "__main__":
    given = json.loads(Path(sys.argv[1]).read_text())
    rows = [text if pair is None else (text, pair) for text, pair in given]
    found = {Path(name).name: results(Path(name), rows) for name in sys.argv[2:]}
    print(json.dumps(found, default=lambda array: array.tolist()))
