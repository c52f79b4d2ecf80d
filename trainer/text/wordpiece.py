"""BERT's tokenizer, built from a list of word pieces such as `vocab.txt`."""

from __future__ import annotations

from collections.abc import Sequence

import tokenizers

from trainer.text.vocabulary import Vocabulary

ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
REQUIRED = ("[UNK]", "[CLS]", "[SEP]")


def from_pieces(
    pieces: Sequence[str] = REQUIRED,
    lowercase: bool = False,
    strip_accents: bool | None = None,
    split_chinese: bool = True,
) -> Vocabulary:
    """`pieces` are in id order, and include `REQUIRED`. By default every word is unknown."""
    ids = {piece: index for index, piece in enumerate(pieces)}
    roles = {role: token for role, token in ROLES.items() if token in ids}
    backend = unframed(pieces, lowercase, strip_accents, split_chinese)
    backend.post_processor = template(("[CLS]", ids["[CLS]"]), ("[SEP]", ids["[SEP]"]))
    backend.add_special_tokens(list(roles.values()))
    return Vocabulary(backend.to_str(), tuple(pieces), roles)


def unframed(
    pieces: Sequence[str],
    lowercase: bool,
    strip_accents: bool | None = None,
    split_chinese: bool = True,
    unknown: str = "[UNK]",
) -> tokenizers.Tokenizer:
    """The tokenizer without its special tokens and its template."""
    ids = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=unknown))
    backend.normalizer = tokenizers.normalizers.BertNormalizer(
        handle_chinese_chars=split_chinese, strip_accents=strip_accents, lowercase=lowercase
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.decoder = tokenizers.decoders.WordPiece()
    return backend


def template(cls: tuple[str, int], sep: tuple[str, int]) -> tokenizers.processors.PostProcessor:
    """BERT's template. Each argument is a token and its id."""
    single = [cls[0], "$A", sep[0]]
    return tokenizers.processors.TemplateProcessing(
        single, [*single, "$B:1", f"{sep[0]}:1"], [cls, sep]
    )


def looks_cased(pieces: Sequence[str]) -> bool:
    """Google's folders do not record their casing, but an uncased vocabulary has no capitals."""
    words = [piece for piece in pieces if piece.isascii() and piece.isalpha()]
    return sum(not word.islower() for word in words) > 0.01 * len(words)
