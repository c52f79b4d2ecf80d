"""A model's word pieces and the rules by which its text is normalised."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Vocabulary:
    pieces: tuple[str, ...]  # in id order; [UNK], [CLS] and [SEP] are among them
    lowercase: bool
    strip_accents: bool | None = None  # None: whenever text is lower-cased, as in Google's BERT
    split_chinese: bool = True

    def file(self) -> bytes:
        """The content of `vocab.txt`."""
        return "".join(f"{piece}\n" for piece in self.pieces).encode()
