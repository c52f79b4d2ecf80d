"""The peer: transformers on PyTorch, with its best settings. Run by `sides.py`, in a child process.

Texts are tokenised beforehand, batches are grouped by length, attention is SDPA and AdamW is fused.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_RANK, _RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


class Peer:
    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        self.device = torch.device(f"cuda:{_RANK}" if order["device"] == "gpu" else "cpu")
        torch.set_num_threads(order["threads"])
        torch.set_float32_matmul_precision("high" if order["device"] == "gpu" else "highest")
        transformers.logging.set_verbosity_error()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(order["model"])
        self.rows = [json.loads(line) for line in Path(order["data"]).read_bytes().splitlines()]
        self.labels = sorted({label for row in self.rows for label in row["labels"]})
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            order["model"],
            num_labels=len(self.labels),
            problem_type="multi_label_classification",
            attn_implementation="sdpa",
        ).to(self.device)
        if order["compile"]:
            for layer in self.model.base_model.encoder.layer:
                layer.compile(dynamic=True)

    def train(self) -> None:
        """Appends a line to the log after each step, for the benchmark's clock."""
        model = self.model.train()
        if _RANKS > 1:
            torch.distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
            model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        groups = [
            {
                "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
                "weight_decay": rate,
            }
            for decays, rate in ((True, 0.01), (False, 0.0))
        ]
        optimiser = torch.optim.AdamW(groups, lr=5e-5, fused=True)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.order["precision"] == "fp16")
        ids = self._tokenise()
        truth = torch.tensor(
            [[float(n in row["labels"]) for n in self.labels] for row in self.rows]
        )
        for batch in self.order["batches"]:
            mine = batch[_RANK::_RANKS]
            with self._precision():
                loss = model(**self._padded(ids, mine), labels=truth[mine].to(self.device)).loss
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            line = json.dumps({"loss": loss.item()})
            if _RANK == 0:
                with open(self.order["log"], "a") as log:
                    log.write(line + "\n")

    def _tokenise(self) -> list[list[int]]:
        texts = [row["text"] for row in self.rows]
        return self.tokenizer(texts, truncation=True, max_length=self.order["length"])["input_ids"]

    def _padded(self, ids: list[list[int]], rows: list[int]) -> dict[str, Any]:
        lengths = np.array([len(ids[row]) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(mask.shape, self.tokenizer.pad_token_id, np.int64)
        padded[mask] = np.concatenate([ids[row] for row in rows])
        arrays = {"input_ids": padded, "attention_mask": mask.astype(np.int64)}
        return {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}

    def _precision(self) -> Any:
        dtype = _DTYPES.get(self.order["precision"])
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)


if __name__ == "__main__":
    Peer(json.loads(Path(sys.argv[1]).read_text())).train()
