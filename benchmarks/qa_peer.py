"""Question answering under transformers, by the procedure of its `run_qa.py` example.

It shares no code with the trainer's task, so the tests use it as their reference too.
"""

from __future__ import annotations

import itertools
import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

Row = dict[str, Any]  # `question`, `context`, and `answers` of `text` and `answer_start`
Window = dict[str, Any]
_CANDIDATES = 20  # starts, and ends, that are tried in each window


def read_squad(path: Path) -> list[Row]:
    articles = json.loads(path.read_bytes())["data"]
    paragraphs = (paragraph for article in articles for paragraph in article["paragraphs"])
    return [row | {"context": each["context"]} for each in paragraphs for row in each["qas"]]


def official_scores(answer: str, row: Row) -> tuple[float, float]:
    """F1 and exact match, by the rules of SQuAD 2.0's evaluation."""

    def words(text: str) -> list[str]:
        kept = "".join(c for c in text.lower() if c not in string.punctuation)
        return re.sub(r"\b(a|an|the)\b", " ", kept).split()

    def f1(truth: list[str]) -> float:
        shared = sum((Counter(truth) & Counter(ours)).values())
        if not shared:
            return float(truth == ours)
        precision, recall = shared / len(ours), shared / len(truth)
        return 2 * precision * recall / (precision + recall)

    ours, truths = words(answer), [words(each["text"]) for each in row["answers"]]
    truths = [truth for truth in truths if truth] or [[]]
    return max(map(f1, truths)), max(float(ours == truth) for truth in truths)


class Peer:
    def __init__(
        self, model: str, length: int, overlap: int, precision: str = "fp32", **config: Any
    ) -> None:
        transformers.logging.set_verbosity_error()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.model = transformers.AutoModelForQuestionAnswering.from_pretrained(model, **config)
        self._length, self._overlap, self._bf16 = length, overlap, precision == "bf16"

    def windows(self, row: Row) -> list[Window]:
        encoded = self.tokenizer(
            row["question"].lstrip(),
            row["context"],
            truncation="only_second",
            max_length=self._length,
            stride=self._overlap,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        found = []
        for at, offsets in enumerate(encoded["offset_mapping"]):
            context = {n: offsets[n] for n, text in enumerate(encoded.sequence_ids(at)) if text}
            names = self.tokenizer.model_input_names
            inputs = {name: encoded[name][at] for name in names}
            found.append({"inputs": inputs, "context": context, "ends": _ends(context, row)})
        return found

    def loss(self, windows: Sequence[Window]) -> Any:
        starts, ends = torch.tensor([window["ends"] for window in windows]).T
        return self._forward(windows, start_positions=starts, end_positions=ends).loss

    def train(self, batches: Sequence[Iterable[Row]], rate: float) -> None:
        """AdamW with 10% warm-up, linear decay and clipping, as the trainer's defaults have."""
        groups = [
            {"params": [p for p in self.model.parameters() if (p.ndim > 1) == decays]}
            | {"weight_decay": 0.01 * decays}
            for decays in (True, False)
        ]
        optimiser = torch.optim.AdamW(groups, lr=rate, fused=True)
        steps = len(batches)
        schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 10, steps)
        self.model.train()
        for batch in batches:
            self.loss([window for row in batch for window in self.windows(row)]).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()

    def answer(self, row: Row, longest: int, null_threshold: float | None = None) -> str:
        text, margin = self.best(row, longest)
        return "" if null_threshold is not None and margin > null_threshold else text

    def best(self, row: Row, longest: int) -> tuple[str, float]:
        """The best span, and by how much no answer beats it."""
        self.model.eval()
        windows, spans, nulls = self.windows(row), [], []
        with torch.inference_mode():
            output = self._forward(windows)
        logits = torch.stack([output.start_logits, output.end_logits], 1).float().numpy()
        for window, (starts, ends) in zip(windows, logits, strict=True):
            nulls.append(starts[0] + ends[0])
            context = window["context"]
            likely = (np.argsort(-side)[:_CANDIDATES].tolist() for side in (starts, ends))
            for first, last in itertools.product(*likely):
                if first in context and last in context and 0 <= last - first < longest:
                    text = row["context"][context[first][0] : context[last][1]]
                    spans.append((starts[first] + ends[last], text))
        logit, text = max(spans, default=(-np.inf, ""))
        return text, float(min(nulls) - logit)

    def _forward(self, windows: Sequence[Window], **targets: Any) -> Any:
        inputs = self.tokenizer.pad([window["inputs"] for window in windows], return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bf16):
            return self.model(**inputs, **targets)


def _ends(context: dict[int, tuple[int, int]], row: Row) -> tuple[int, int]:
    """The first answer's first and last token; or [CLS], if the window does not hold it."""
    for answer in row.get("answers", [])[:1]:
        start = answer["answer_start"]
        before = [n for n, (first, _) in context.items() if first <= start]
        after = [n for n, (_, last) in context.items() if last >= start + len(answer["text"])]
        if before and after:
            return before[-1], after[0]
    return 0, 0
