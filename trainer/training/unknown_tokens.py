"""Refuses a model that cannot read the training texts, and names one that can."""

from __future__ import annotations

import unicodedata
from collections import Counter

from trainer.data.audit import MUCH_UNKNOWN, Audit
from trainer.data.corpus import Corpus
from trainer.errors import UsageError

_BY_SCRIPT = {"CJK": "google-bert/bert-base-chinese"}
_MULTILINGUAL = "FacebookAI/xlm-roberta-base"
_SAMPLED_ROWS = 200


def check(model: str, corpus: Corpus, audit: Audit) -> None:
    share, most = audit.lengths["train"].unknown_share, corpus.settings.max_unknown
    if share <= most:
        return
    fix = f"Use a model that knows their script, such as --model {_suitable(model, corpus)}"
    if audit.unknown_for_case >= MUCH_UNKNOWN:
        fix = "It knows some of the words only in lower case, so add --lowercase"
    raise UsageError(
        f"{share:.0%} of the tokens in --train are unknown to --model {model}, and the limit is "
        f"{most:.0%}. {fix}. To train all the same, raise --max-unknown."
    )


def _suitable(model: str, corpus: Corpus) -> str:
    train = corpus.train
    texts = (train.text(row)[:500] for row in range(0, len(train), len(train) // _SAMPLED_ROWS + 1))
    letters = (letter for text in texts for letter in text if letter.isalpha())
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    is_japanese = 10 * (scripts["HIRAGANA"] + scripts["KATAKANA"]) > scripts["CJK"]
    commonest = max(scripts, key=scripts.__getitem__, default="")
    found = _BY_SCRIPT.get(commonest, _MULTILINGUAL)
    return _MULTILINGUAL if is_japanese or found == model else found
