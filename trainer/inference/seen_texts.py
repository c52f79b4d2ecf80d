"""Hashes of the texts that a model was trained or tuned on, to tell scores on new texts apart."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.data.corpus import Corpus, Split
from trainer.data.hashes import among, distinct

_CHOSE = "chose_"


@dataclass(frozen=True)
class SeenTexts:
    """Hashes are `data.hashes.folded`, sorted, each once."""

    trained: np.ndarray
    chose: dict[
        str, np.ndarray
    ]  # dev texts, by what they were used to choose: "step", "thresholds"
    positives: dict[str, int]  # each label's rows in the latest training
    majority: np.ndarray | None = None  # `Scorer.majority` of that training, for the baseline

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        dev_chooses: Iterable[str],
        parent: SeenTexts | None,
        majority: np.ndarray | None = None,
    ) -> SeenTexts:
        """Those of a new run, added to those of the `parent` model that it starts from."""
        trained, chose = distinct(corpus.train.folded_hashes), {}
        if corpus.dev is not None:
            chose = dict.fromkeys(dev_chooses, distinct(corpus.dev.folded_hashes))
        if parent:
            trained = distinct(np.append(trained, parent.trained))
            if (dev := parent.chose.get("step")) is not None:  # Its thresholds play no part.
                chose["step"] = np.union1d(dev, chose.get("step", dev))
        counts = corpus.train.label_counts.tolist()
        return cls(trained, chose, dict(zip(corpus.labels, counts, strict=True)), majority)

    def seen(self, split: Split) -> np.ndarray:
        """[rows] whether the model was trained on the row's text."""
        return among(split.folded_hashes, self.trained)

    def rows_by_choice(self, split: Split, rows: np.ndarray) -> dict[str, int]:
        """How many of the rows were used to choose the best step, or the thresholds, if any."""
        counts = {k: int(among(split.folded_hashes[rows], v).sum()) for k, v in self.chose.items()}
        return {choice: number for choice, number in counts.items() if number}

    def encode(self) -> bytes:
        arrays = {_CHOSE + choice: hashes for choice, hashes in self.chose.items()}
        arrays |= {"trained": self.trained, "positives": np.array([*self.positives.values()], "i8")}
        arrays |= {} if self.majority is None else {"majority": self.majority}
        file = io.BytesIO()
        np.savez(file, **arrays)  # type: ignore[arg-type]
        return file.getvalue()

    @classmethod
    def decode(cls, data: bytes, labels: Sequence[str]) -> SeenTexts:
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        chose = {k.removeprefix(_CHOSE): v for k, v in arrays.items() if k.startswith(_CHOSE)}
        positives = dict(zip(labels, arrays["positives"].tolist(), strict=True))
        return cls(arrays["trained"], chose, positives, arrays.get("majority"))
