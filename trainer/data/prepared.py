"""A folder that `trainer prepare` wrote, as `--train` reads it.

| prepared.json  | the settings, the tokenizer, each input's index, and what the audit found |
| train/, dev/ … | the shards of each input, as its files had them                           |
| held_out/      | a copy of the rows held out of train, so that scoring reads no others     |
| corpus/        | the passages that a task searches                                         |
| views/         | the arrays that a task works out from all rows, such as a tagger's spans  |
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

from trainer import formats, storage
from trainer.data import hashes, shards, sources
from trainer.data.findings import Findings
from trainer.data.split import Split
from trainer.distributed import parts
from trainer.errors import UsageError
from trainer.storage.stores import store_for
from trainer.text.tokenizer import Tokenizer
from trainer.text.vocabulary import Vocabulary

KIND, FILE = "prepared data", "prepared.json"
HELD_OUT, CORPUS, VIEWS = "held_out", "corpus", "views"
_SAMPLE = "Naïve ＵＳＥＲＳ  don't\tre-tokenise 3.14 的中文, 한국어 or 🙂 [MASK] <mask>."


@dataclass(frozen=True)
class Folder:
    path: str
    content: dict[str, Any]  # of `FILE`

    @classmethod
    def at(cls, path: str | None) -> Folder | None:
        """None if the path stands for anything else."""
        if path is None or store_for(path).is_file(path):
            return None
        if not storage.exists(file := storage.join(path, FILE)):
            return None
        return cls(path, formats.decode(KIND, storage.read_bytes(file), file))

    def __contains__(self, name: str) -> bool:
        return name in self.content["inputs"]

    def split(self, name: str) -> Split:
        its = self.content["inputs"][name]
        paths = [storage.join(self.path, shard) for shard in its["shards"]]
        arrays, findings = shards.joined(paths, its["index"]), Findings(**its["findings"])
        return Split(arrays, tuple(its["paths"]), findings, its["index"]["sha256"])

    def viewed(self, stored: Split, schema: Any) -> Split:
        """`schema.split(stored)`, without its pass over the rows if the result is here."""
        if (name := view_name(stored, schema)) not in self:
            return schema.split(stored)
        labels = self.content["inputs"][name]["labels"]
        return stored.under(labels).with_arrays(**self.split(name).arrays)

    def refusal(self, cause: str) -> UsageError:
        return UsageError(
            f"{self.path} was prepared {cause}, or run `trainer prepare` again with the flags of "
            "this run and another --output."
        )


@dataclass(frozen=True)
class Input:
    """One input of a prepared folder. It stands where the `Source`s of its files would."""

    folder: Folder
    name: str

    @property
    def corpus(self) -> Input | None:
        return Input(self.folder, CORPUS) if CORPUS in self.folder else None

    def rows(self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None) -> Split:
        """Raises unless the files would give the same tokens."""
        made, split = self.folder.content, self.folder.split(self.name)
        if made["tokenizer"] != tokenizer_hash(vocabulary):
            raise self.folder.refusal(
                f"with the tokenizer of --model {made['model']}, and this run has another. "
                "Train a model with that tokenizer"
            )
        length, overlap = made["max_length"], made["window_overlap"]
        is_other = (length, overlap) != (max_length, window_overlap)
        if is_other and len(split) and split.longest > min(length, max_length):
            flags = f"--max-length {length}" + f" --window-overlap {overlap}" * (
                overlap is not None
            )
            raise self.folder.refusal(
                f"with {flags}, and this run would cut its long rows elsewhere. Give the same"
            )
        return split


def view_name(stored: Split, schema: Any) -> str:
    return f"{VIEWS}/{hashes.exact(stored.fingerprint, ascii(schema)):016x}"


def tokenizer_hash(vocabulary: Vocabulary) -> str:
    """Of what it does and not of its files, so a model that was trained on still has the same."""
    words = " ".join(vocabulary.pieces[:: len(vocabulary.pieces) // 100 + 1])
    tokens = Tokenizer(vocabulary, 1 << 16).encode([words.upper(), words], [None, _SAMPLE])
    facts = vocabulary.pieces, vocabulary.keeps_end, tokens.ids.tolist(), tokens.types.tolist()
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def files(path: str) -> list[str]:
    """Those of any data, prepared or not."""
    if Folder.at(path):
        return [storage.join(path, name) for name in storage.list_files(path)]
    return sources.names(path)


def check_finished(path: str) -> None:
    """Raise if `trainer prepare` is writing to this path, or was stopped there."""
    if store_for(path).is_file(path) or not storage.exists(storage.join(path, parts.MANIFEST)):
        return
    is_ours = shards.SUFFIX.encode() in storage.read_bytes(storage.join(path, parts.MANIFEST))
    if is_ours and not storage.exists(storage.join(path, parts.SUCCESS)):
        raise UsageError(
            f"`trainer prepare` has not finished {path}. Wait for it, or run the same command "
            "again, which goes on where it stopped."
        )
