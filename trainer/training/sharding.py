"""Writes a prepared folder. Ranks tokenise its pieces, and then rank 0 holds out dev and audits."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from trainer import __version__, console, formats, storage
from trainer.data import corpus, pieces, prepared, shards, sources, token_cache
from trainer.data.audit import Audit, audit
from trainer.data.findings import Findings
from trainer.data.ragged import Ragged
from trainer.data.schema import Schema
from trainer.data.split import Split
from trainer.distributed import parts
from trainer.distributed.ranks import Ranks
from trainer.models.pretrained import describe
from trainer.progress import progress
from trainer.settings import build, changed, flag
from trainer.training import heartbeat, identity, prepared_settings
from trainer.training.settings import TrainSettings
from trainer.training.starting_point import StartingPoint

T = TypeVar("T")
PIECE = 8 << 20  # bytes of input, at least
_MOST_PIECES = 1024  # of large files: a run opens every shard as it starts
_PORTIONS = 64  # in a shard of copied rows


def prepare(settings: TrainSettings, ranks: Ranks) -> Audit:
    """Goes on from the shards that `--output` has, on any number of ranks."""
    heartbeat.start(ranks.size)
    model = ranks.from_first(lambda: describe(settings.model.model, settings.model.lowercase))
    model.config.check_length(settings.data.max_length or 0)
    start = ranks.from_first(lambda: StartingPoint.of(model))
    if settings.task is None:
        settings = changed(settings, **ranks.from_first(lambda: start.task_settings(settings)))
    job = ranks.together(lambda: _Job(settings, start, ranks))
    return job.run()


class _Job:
    def __init__(self, settings: TrainSettings, start: StartingPoint, ranks: Ranks) -> None:
        self._settings, self._start, self._ranks = settings, start, ranks
        self._folder = parts.Folder(str(settings.run.output), ranks)
        read, (schema, data, _) = settings.read, start.reading(settings)
        self._data, self._files = corpus.files_of(corpus.with_lengths(data, schema, start.longest))
        assert self._data.max_length is not None
        self._extent = self._data.max_length, self._data.window_overlap
        schema, of_labels = corpus.with_given_labels(data.labels, read, schema)
        others = self._files["train"], read, start.vocabulary, self._data.max_length
        self._plain_schema, (self._schema, of_options) = schema, schema.with_other_files(*others)
        self._fingerprints = of_labels | of_options
        self._content: dict[str, Any] = {
            "settings": prepared_settings.recorded(settings),
            "model": settings.model.model,
            "tokenizer": prepared.tokenizer_hash(start.vocabulary),
            "framing": schema.framing,
            "max_length": self._data.max_length,
            "window_overlap": self._data.window_overlap,
            "paths": {name: getattr(self._data, name) for name in ("dev", "test", "labels")},
            "labels": data.labels and corpus.given_labels(data.labels, read)[0],
            "inputs": {},
        }
        self._prepared = prepared.Folder(self._folder.path, self._content)
        self._quoted = [file.name for files in self._files.values() for file in files]

    def run(self) -> Audit:
        ranks, folder, schema = self._ranks, self._folder, self._schema
        cut, stamps = ranks.from_first(lambda: (found := self._cut(), self._identity(found)))
        # The ending tells a run, which may be reading an earlier folder here, from these shards.
        ending = f"-{identity.fingerprint(stamps)[:8]}{shards.SUFFIX}"
        named = {k: [f"{k}/{parts.name(n, ending)}" for n in range(len(v))] for k, v in cut.items()}
        names, overwrite = [*itertools.chain(*named.values())], self._settings.run.overwrite
        folder.begin(prepared.KIND, stamps, names, overwrite, {"data": self._quoted})
        if 0 < (done := len(names) - len(folder.missing)) < len(names):
            console.say(f"Going on: {done:,} of the {len(names):,} shards are there.")
        if folder.missing or not ranks.from_first(self._is_finished):
            ranks.on_first(self._clear)
            if not (done or self._settings.read.skip_bad_rows):
                self._share("checked piece", cut["train"], self._check)
            missing = {names[number] for number in folder.missing}
            for name, found in cut.items():
                left = [each for each in zip(named[name], found, strict=True) if each[0] in missing]
                self._share(f"{name} shard", left, partial(self._write, schema))
                heartbeat.update(phase=heartbeat.FINISHING)
                index = ranks.from_first(partial(self._index, named[name], found))
                self._content["inputs"][name] = index
                if name == "train" and len(cut) > 1:
                    schema = ranks.together(self._fitted)
            ranks.on_first(lambda: self._summarise(ending))
            folder.finish()
        return ranks.from_first(self._audit)

    def _cut(self) -> dict[str, list[pieces.Piece]]:
        def size(files: Sequence[Any]) -> int:
            return max(PIECE, sum(file.size for file in files) // _MOST_PIECES)

        return {name: pieces.cut(files, size(files)) for name, files in self._files.items()}

    def _identity(self, cut: dict[str, list[pieces.Piece]]) -> dict[str, Any]:
        made = self._content
        files = {name: pieces.fingerprint(found) for name, found in cut.items()}
        model = [made[name] for name in ("tokenizer", "framing", "max_length", "window_overlap")]
        by_name = made["settings"] | files | self._fingerprints | {"model": model}
        return {flag(name): value for name, value in by_name.items()} | {"release": __version__}

    def _is_finished(self) -> bool:
        return all(storage.exists(self._folder.file(x)) for x in (parts.SUCCESS, prepared.FILE))

    def _clear(self) -> None:
        """Remove what is made from the shards."""
        copies = (f"{prepared.HELD_OUT}/part-", f"{prepared.CORPUS}/part-", f"{prepared.VIEWS}/")
        files = [name for name in storage.list_files(self._folder.path) if name.startswith(copies)]
        for name in (parts.SUCCESS, prepared.FILE, *files):
            storage.delete(self._folder.file(name))

    def _share(
        self, unit: str, items: list[T], work: Callable[[Sequence[T]], Iterator[int]]
    ) -> None:
        """Each rank does the `work` on its share of the items, and yields 1 for each."""
        began = time.monotonic()
        with progress(unit, len(items)) as show:

            def advance(done: float) -> None:
                left = (time.monotonic() - began) / done * (len(items) - done)
                show(int(done), f"{console.duration(left)} left", False)
                heartbeat.stepped(int(done), len(items), math.nan, left)

            parts.run(self._ranks, work(parts.share(items, self._ranks)), advance)

    def _check(self, own: Sequence[pieces.Piece]) -> Iterator[int]:
        """Only read, which is quick. To mend a bad row later would void the finished shards."""
        with pieces.Reading(self._settings.read, self._plain_schema) as reading:
            for piece in own:
                deque(reading.rows(piece, Findings()), maxlen=0)
                yield 1

    def _write(self, schema: Schema, own: Sequence[tuple[str, pieces.Piece]]) -> Iterator[int]:
        tokenizer = schema.tokenizer(self._start.vocabulary, *self._extent)
        with pieces.Reading(self._settings.read, schema) as reading:
            for name, piece in own:
                rows = reading.rows(piece, findings := Findings())
                writer = token_cache.tokenised(rows, schema, tokenizer)
                notes = dataclasses.asdict(findings)
                writer.store(self._folder.file(name), notes, [piece.source.name])
                yield 1

    def _index(self, names: list[str], cut: list[pieces.Piece]) -> dict[str, Any]:
        files = [piece.source for piece in cut if not piece.index]
        if others := [file for file in files if dataclasses.replace(file).stamp != file.stamp]:
            raise sources.changed(others)
        found = shards.opened([self._folder.file(name) for name in names])
        whole = pieces.joined(
            cut, [Findings(**each.metadata) for each in found], self._settings.read
        )
        return {
            "paths": [file.name for file in files],
            "findings": dataclasses.asdict(whole.findings),
            "shards": names,
            "index": shards.index(found, whole.lines_before, whole.spellings),
        }

    def _fitted(self) -> Schema:
        train = self._prepared.split("train")
        return corpus.fitted(self._schema, train, self._data) if len(train) else self._schema

    def _summarise(self, ending: str) -> None:
        """Load the folder as a run does, and store all that takes a pass over its rows."""
        if isinstance(searched := getattr(self._schema, prepared.CORPUS, None), Split):
            self._copy(prepared.CORPUS, searched, ending)
        self._store()
        settings = build(TrainSettings, self._content["settings"] | {"train": self._folder.path})
        loaded, seed = self._start.load(settings), settings.optimiser.seed
        views = {name: dataclasses.replace(x, chosen=None) for name, x in loaded.splits.items()}
        if loaded.dev is not None and loaded.dev_is_held_out:
            whole = self._prepared.split("train")
            self._copy(prepared.HELD_OUT, whole.subset(loaded.dev.stored_rows()), ending)
            views["dev"] = loaded.schema.split(self._prepared.split(prepared.HELD_OUT))
        for view in (each for each in views.values() if not each.related):
            values = {k: v.values if isinstance(v, Ragged) else v for k, v in view.arrays.items()}
            added = {k: v.size for k, v in values.items() if isinstance(v, np.ndarray)}
            if any(added.values()):
                self._copy(prepared.view_name(view, loaded.schema), view, ending, added)
        self._content["summary"] = {
            "seed": seed,
            "of": corpus.summarised(loaded, seed),
            "audit": dataclasses.asdict(audit(loaded)),
            "facts": {name: split.facts() for name, split in loaded.splits.items()},
        }
        self._store()

    def _copy(self, name: str, split: Split, ending: str, only: Collection[str] = ()) -> None:
        names = []
        for number, some in itertools.groupby(
            enumerate(split.portions()), lambda x: x[0] // _PORTIONS
        ):
            writer = shards.Writer()
            for _, rows in some:
                arrays = {each: split.get(each, rows) for each in only or split.arrays}
                writer.append(arrays if only else arrays | {"row": split.stored_rows(rows)})
            names.append(f"{name}/{parts.name(number, ending)}")
            writer.store(self._folder.file(names[-1]), quotes=self._quoted)
        self._content["inputs"][name] = {
            "paths": split.paths,
            "labels": split.model_labels,
            "findings": dataclasses.asdict(split.findings),
            "shards": names,
            "index": shards.index(shards.opened([self._folder.file(each) for each in names])),
        }

    def _store(self) -> None:
        content = formats.encode(prepared.KIND, self._content)
        storage.write_bytes(self._folder.file(prepared.FILE), content, quotes=self._quoted)

    def _audit(self) -> Audit:
        stored = prepared.Folder.at(self._folder.path)
        assert stored is not None
        return Audit.from_dict(stored.content["summary"]["audit"])
