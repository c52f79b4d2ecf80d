"""The peers of `commands.py`: datasets with transformers' Trainer, and sentence-transformers.

They are at their best, and do less than the trainer. Batches are grouped by length, evaluation
gives only the loss, and prediction is a bare loop that decodes no spans.
"""

from __future__ import annotations

import functools
import json
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
import transformers

from benchmarks.commands import LABELS, TAGS, Case, first_inputs, milliseconds

_EMBEDDERS = "sentence_transformers.sentence_transformer"
_SEQUENCE = "SequenceClassification"
_HEADS: dict[str, tuple[str, dict[str, Any]]] = {
    "classify": (_SEQUENCE, {"num_labels": len(LABELS)}),
    "multilabel": (_SEQUENCE, {"num_labels": len(LABELS)}),
    "regress": (_SEQUENCE, {"num_labels": 1}),
    "rerank": (_SEQUENCE, {"num_labels": 1, "problem_type": "multi_label_classification"}),
    "tag": ("TokenClassification", {"num_labels": len(TAGS)}),
    "qa": ("QuestionAnswering", {}),
    "mlm": ("MaskedLM", {}),
}
_TRAINING: dict[str, Any] = {
    "num_train_epochs": 1,
    "per_device_train_batch_size": 32,
    "per_device_eval_batch_size": 32,
    "optim": "adamw_torch_fused",
    "eval_strategy": "epoch",
    "disable_tqdm": True,
}


def read(case: Case, name: str) -> Any:
    return datasets.Dataset.from_json(case / f"{name}.jsonl")


def encoded(task: str, tokenizer: Any, rows: Any) -> Any:
    """The inputs of some rows, given as columns."""
    if task == "tag":
        return tokenizer(rows["tokens"], is_split_into_words=True)
    pair = {"qa": ("question", "context"), "rerank": ("query", "passage")}
    return tokenizer(*(rows[name] for name in pair.get(task, ["text"])))


def labelled(task: str, tokenizer: Any, rows: Any) -> Any:
    if task == "rerank":
        labels = [[1.0]] * len(rows["query"]) + [[0.0]] * len(rows["query"])
        passages = rows["passage"] + [negatives[0] for negatives in rows["negatives"]]
        return {**tokenizer(rows["query"] * 2, passages), "labels": labels}
    found = encoded(task, tokenizer, rows)
    if task == "qa":
        starts = [found.char_to_token(n, 0, 1) for n in range(len(rows["context"]))]
        found.update(start_positions=starts, end_positions=starts)
    elif task == "tag":
        found["labels"] = [
            [-100 if word is None else TAGS.index(tags[word]) for word in found.word_ids(n)]
            for n, tags in enumerate(rows["tags"])
        ]
    elif task == "multilabel":
        found["labels"] = [[float(name in row) for name in LABELS] for row in rows["labels"]]
    elif task != "mlm":
        found["labels"] = [LABELS.index(x) if task == "classify" else x for x in rows["label"]]
    return found


class Encoder:
    def __init__(self, case: Case, source: str) -> None:
        kind, config = _HEADS[case.task]
        self.case, self.tokenizer = case, transformers.AutoTokenizer.from_pretrained(source)
        self.model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(source, **config)

    def dataset(self, name: str) -> Any:
        rows = read(self.case, name)
        tokenise = functools.partial(labelled, self.case.task, self.tokenizer)
        return rows.map(tokenise, batched=True, remove_columns=rows.column_names)

    def trainer(self, **splits: Any) -> Any:
        kinds = {"tag": "ForTokenClassification", "mlm": "ForLanguageModeling"}
        collator = getattr(transformers, f"DataCollator{kinds.get(self.case.task, 'WithPadding')}")
        arguments = transformers.TrainingArguments(
            self.case / "peer", train_sampling_strategy="group_by_length", **_TRAINING
        )
        splits["processing_class"] = self.tokenizer
        return transformers.Trainer(self.model, arguments, collator(self.tokenizer), **splits)

    def train(self) -> Any:
        job = self.trainer(train_dataset=self.dataset("train"), eval_dataset=self.dataset("dev"))
        job.train()
        self.save("peer")
        return job

    def save(self, name: str) -> None:
        for part in (self.model, self.tokenizer):
            part.save_pretrained(self.case / name)

    def evaluate(self) -> None:
        self.trainer(eval_dataset=self.dataset("train")).evaluate()

    def predict(self, rows: dict[str, list[Any]]) -> list[Any]:
        found, outputs = encoded(self.case.task, self.tokenizer, rows), dict[int, Any]()
        order = np.argsort([len(ids) for ids in found["input_ids"]])
        for batch in np.split(order, range(32, len(order), 32)):
            inputs = {name: [column[n] for n in batch] for name, column in found.items()}
            with torch.inference_mode():
                logits = self.model(**self.tokenizer.pad(inputs, return_tensors="pt"))[0]
            scores = logits.argmax(-1) if self.case.task in ("tag", "qa") else logits.sigmoid()
            outputs |= dict(zip(batch, scores.tolist(), strict=True))
        return [outputs[n] for n in range(len(order))]

    def export(self) -> None:
        ids, axes = torch.ones((2, 9), dtype=torch.int64), {"ids": {0: "batch", 1: "length"}}
        path = self.case / "peer.onnx"
        torch.onnx.export(
            self.model, (ids,), path, input_names=["ids"], dynamic_axes=axes, dynamo=False
        )


class Embedder:
    def __init__(self, case: Case, source: str) -> None:
        self.library: Any = import_module("sentence_transformers")
        self.case, self.model = case, self.library.SentenceTransformer(source)

    def train(self) -> Any:
        loss = import_module(f"{_EMBEDDERS}.losses").MultipleNegativesRankingLoss(self.model)
        arguments = self.library.SentenceTransformerTrainingArguments(
            self.case / "peer", **_TRAINING
        )
        splits = read(self.case, "train"), read(self.case, "dev")
        job = self.library.SentenceTransformerTrainer(self.model, arguments, *splits, loss)
        job.train()
        self.save("peer")
        return job

    def save(self, name: str) -> None:
        self.model.save(self.case / name, create_model_card=False)

    def evaluate(self) -> None:
        columns = read(self.case, "train").to_dict().values()
        queries, passages = ({str(n): text for n, text in enumerate(each)} for each in columns)
        evaluator = import_module(f"{_EMBEDDERS}.evaluation").InformationRetrievalEvaluator
        evaluator(queries, passages, {n: {n} for n in queries})(self.model)

    def predict(self, rows: dict[str, list[Any]]) -> list[Any]:
        vectors = (self.model.encode(rows[name]) for name in ("query", "passage"))
        return self.model.similarity_pairwise(*vectors).tolist()

    def mine(self) -> None:
        rows = read(self.case, "train")
        mined = self.library.util.mine_hard_negatives(rows, self.model, num_negatives=3)
        mined.to_json(self.case / "peer-mined.jsonl")


def steps(case: Case) -> dict[str, Callable[[], Any]]:
    kind: Any = Embedder if case.task == "retrieval" else Encoder
    fresh, trained = (functools.partial(kind, case, at) for at in (case.model, case / "peer"))
    brief = {"create_model_card": False} if kind is Embedder else {}
    jobs: list[Any] = []
    model, one = functools.cache(trained), first_inputs(case)
    embedder = functools.cache(lambda: Embedder(case, case / "peer").model)

    def predict() -> None:
        lines = map(json.dumps, trained().predict(read(case, "train").to_dict()))
        Path(case / "peer.jsonl").write_text("\n".join(lines))

    def checkpoint() -> None:
        jobs[-1].model.save_pretrained(case / "peer-saved", **brief)
        torch.save(jobs[-1].optimizer.state_dict(), case / "peer-saved/optimizer.pt")

    def cold(name: str) -> None:
        words = [name, str(case.rows), case.model, str(case.scratch)]
        subprocess.run([sys.executable, "-m", "benchmarks.commands_peer", *words], check=True)

    found: dict[str, Callable[[], Any]] = {
        "train": lambda: jobs.append(fresh().train()),
        "evaluate": lambda: trained().evaluate(),
        "trainer.load": lambda: model().predict(one),
        "saving": checkpoint,
    }
    if case.task == "mlm":
        return {name: step for name, step in found.items() if name != "trainer.load"}
    found |= {"predict": predict, "one text, ms": lambda: milliseconds(model().predict, one)}
    if case.task == "retrieval":
        return found | {"mine": lambda: trained().mine()}
    found["export onnx"] = lambda: trained().export()
    if case.task == "classify":
        found |= {
            "prepare": lambda: fresh().dataset("train").save_to_disk(case / "peer-prepared"),
            "embed": lambda: np.save(
                case / "peer", embedder().encode(list(read(case, "train")["text"]))
            ),
            "sweep": lambda: [fresh().train() for _ in range(2)],
            "export huggingface": lambda: trained().save("peer-export"),
            "one vector, ms": lambda: milliseconds(embedder().encode, one["text"]),
            "trainer.evaluate": found["evaluate"],
            "trainer.export": found["export onnx"],
            "trainer.train": found["train"],
            "cold trainer.train": lambda: cold("train"),
            "cold train": lambda: cold("train"),
            "cold predict": lambda: cold("predict"),
        }
    return found


datasets.disable_caching()  # Each step tokenises for itself.
if __name__ == "__main__":
    steps(Case("classify", int(sys.argv[2]), sys.argv[3], Path(sys.argv[4])))[sys.argv[1]]()
else:  # These imports are lazy, and belong in no warm step.
    _ = transformers.Trainer, import_module("sentence_transformers")
