"""Distillation (Hinton et al. 2015): a run also learns from the logits of another classifier."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trainer.console import count
from trainer.data import corpus as corpora
from trainer.data.corpus import Corpus, Split
from trainer.data.labels import listed
from trainer.data.rows import Row
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError, naming_model
from trainer.inference import saved
from trainer.inference.seen_texts import SeenTexts
from trainer.machine.quiet import tf
from trainer.models import weights
from trainer.nn.encoder import Encoder
from trainer.tasks.base import Examples, GlobalBatch, Student
from trainer.text.tokens import joined
from trainer.training.settings import DistillationSettings, TrainSettings


@dataclass(frozen=True)
class Teacher:
    """The teacher, and the rows that it is asked about: the training rows, then the unlabelled."""

    settings: DistillationSettings
    model: saved.Trained
    corpus: Corpus
    unlabelled: Split | None
    fingerprints: dict[str, str]
    seen_texts: SeenTexts | None  # on rank 0, if it was trained here
    snapshot: saved.Snapshot | None  # on rank 0, until the logits are known
    logits: np.ndarray | None = None  # [rows, the student's labels]

    @classmethod
    def read(cls, settings: TrainSettings, corpus: Corpus, ranks: Ranks) -> Teacher:
        chosen, read, unlabelled = settings.distillation, settings.read, None
        with naming_model("--teacher"):
            model = ranks.from_first(lambda: _model(settings, corpus))
            snapshot = ranks.on_first(lambda: saved.read_snapshot(model))
        location = model.pretrained.location
        known = partial(saved.seen_file, location)  # Otherwise `warnings` says so.
        seen_texts = ranks.on_first(lambda: saved.seen_texts_of(location) if known() else None)
        fingerprints = {"teacher": ranks.from_first(lambda: _fingerprint(model, snapshot))}
        if path := chosen.unlabelled:
            unlabelled = ranks.together(lambda: corpora.load_unlabelled(path, read, corpus))
            fingerprints["unlabelled"] = unlabelled.fingerprint
        return cls(chosen, model, corpus, unlabelled, fingerprints, seen_texts, snapshot)

    @property
    def splits(self) -> dict[str, Split]:
        more = {} if self.unlabelled is None else {"unlabelled": self.unlabelled}
        return {"train": self.corpus.train} | more

    @property
    def rows(self) -> int:
        return sum(map(len, self.splits.values()))

    def texts(self, numbers: range) -> list[Row]:
        """Some of its rows, for its own tokenizer."""
        train, rest = self.corpus.train, self.unlabelled or self.corpus.train
        places = ((train, n) if n < len(train) else (rest, n - len(train)) for n in numbers)
        return [Row(split.text(row), split.pair(row)) for split, row in places]

    @property
    def columns(self) -> list[int]:
        """For each of the student's labels, its place among the teacher's."""
        places = {label: place for place, label in enumerate(self.model.card.labels)}
        return [places[label] for label in self.corpus.labels]

    def with_logits(self, logits: np.ndarray) -> Teacher:
        return replace(self, logits=logits, snapshot=None)

    def global_batch(self, task: Student, rows: np.ndarray, seed: int, epoch: int) -> GlobalBatch:
        """The labelled rows come first."""
        train = self.corpus.train
        own, rest = rows[rows < len(train)], rows[rows >= len(train)]
        # An unlabelled row borrows the first row's labels, which have no share of its loss.
        batch = task.global_batch(train, np.append(own, 0 * rest), seed, epoch)
        if self.unlabelled is not None:
            batch.lengths[len(own) :] = self.unlabelled.row_lengths[rest - len(train)]
        rows = np.append(own, rest)
        return batch._replace(build=lambda slots: self._taught(batch.build(slots), rows[slots]))

    def _taught(self, examples: Examples, rows: np.ndarray) -> Examples:
        """With the teacher's logits, and their share of each row's loss."""
        assert self.logits is not None
        train = self.corpus.train
        labelled = rows < len(train)
        if self.unlabelled is not None:
            parts = train.take(rows[labelled]), self.unlabelled.take(rows[~labelled] - len(train))
            examples = replace(examples, tokens=joined(parts))
        share = np.where(labelled, self.settings.teacher_weight, 1).astype(np.float32)
        taught = {"teacher_logits": self.logits[rows], "teacher_share": share[:, None]}
        return replace(examples, targets=examples.targets | taught)

    def loss(self, task: Student, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        logits, temperature = task.label_logits(encoder), self.settings.teacher_temperature
        soft = task.divergence(logits / temperature, targets["teacher_logits"] / temperature)
        share = targets["teacher_share"]
        # The square keeps the size of the gradients the same at any temperature.
        return (1 - share) * task.label_loss(logits, targets) + share * temperature**2 * soft

    def passed_on(self, own: SeenTexts) -> SeenTexts:
        """The student's texts, with the unlabelled ones and those that shaped the teacher."""
        trained, chose = [own.trained, *(s.folded_hashes for s in self.splits.values())], own.chose
        if theirs := self.seen_texts:
            trained.append(theirs.trained)
            if (dev := theirs.chose.get("step")) is not None:  # Its thresholds play no part.
                chose = chose | {"step": np.union1d(dev, chose.get("step", dev))}
        return replace(own, trained=np.unique(np.concatenate(trained)), chose=chose)

    def describe(self) -> str:
        chosen, card = self.settings, self.model.card
        parts = [
            f"{chosen.teacher}, with {chosen.teacher_weight:g} of a labelled row's loss, at "
            f"temperature {chosen.teacher_temperature:g}"
        ]
        if self.unlabelled is not None:
            parts.append(f"each epoch also has {count(len(self.unlabelled), 'unlabelled row')}")
        if unused := [label for label in card.labels if label not in self.corpus.labels]:
            parts.append(f"its other labels are ignored: {listed(unused)}")
        return "; ".join(parts)

    def warnings(self) -> Iterator[str]:
        """Whether the student can learn the dev and test rows through it."""
        name = self.settings.teacher
        scored = self.corpus.scored
        if scored and self.seen_texts is None:
            yield (
                f"there is no telling which rows --teacher {name} was trained on. If they include "
                f"{' or '.join(scored)} rows, the scores are overestimates."
            )
        for title, split in scored.items():
            if seen := self.seen_texts and int(self.seen_texts.seen(split).sum()):
                yield (
                    f"--teacher {name} was trained on {seen:,} of the {len(split):,} {title} rows, "
                    "and can pass on their labels. They count as seen."
                )


def _model(settings: TrainSettings, corpus: Corpus) -> saved.Trained:
    name = str(settings.distillation.teacher)
    model = saved.read_trained(name, to_predict=True)
    card = model.card
    if card.task != settings.task:
        fix = f"Add --task {card.task}, or give" if card.spec.distils else "Give"
        raise UsageError(
            f"--teacher {name} is for --task {card.task}, and this run is --task {settings.task}. "
            f"{fix} a teacher of this task."
        )
    if missing := [label for label in corpus.labels if label not in card.labels]:
        raise UsageError(
            f"--teacher {name} lacks {count(len(missing), 'label')} of this run: "
            f"{listed(missing)}. Its own are {listed(card.labels)}. Labels are matched by name, so "
            "rename them in the data, or give a teacher that has them all."
        )
    paired, its_pairs = bool(corpus.train.paired[0]), card.input.get("paired")
    if its_pairs not in (None, paired):
        kinds = "single texts", "pairs of texts"
        raise UsageError(
            f"--teacher {name} was trained on {kinds[not paired]}, but --train has "
            f"{kinds[paired]}. Choose the columns with --text-column and --pair-column."
        )
    return model


def _fingerprint(model: saved.Trained, snapshot: saved.Snapshot | None) -> str:
    """A hash of all that decides its logits."""
    assert snapshot is not None
    card = model.card
    facts = [weights.digest(snapshot.weights), model.pretrained.vocabulary.fingerprint]
    reading = [card.head, card.labels, card.max_length, card.window_overlap]
    return hashlib.sha256(json.dumps([facts, reading]).encode()).hexdigest()
