"""What transformers' tokenizer classes supply in code, where a model's files do not say it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, processors

from trainer.errors import UsageError
from trainer.text import unigram, wordpiece

Special = tuple[str, int]  # a token and its id


@dataclass(frozen=True)
class Family:
    files: tuple[str, ...] = ()  # from which it can be built without a tokenizer.json
    roles: Mapping[str, str] | None = None  # its special tokens, unless the model names others
    template: Callable[[Special, Special], processors.PostProcessor] | None = None  # of cls, sep
    # Builds it from its SentencePiece model and its tokenizer_config.json.
    from_model: Callable[[Path, Mapping[str, Any]], Tokenizer] | None = None


def _roberta_template(cls: Special, sep: Special) -> processors.PostProcessor:
    return processors.RobertaProcessing(sep, cls, add_prefix_space=False)


_ANGLED = {"cls_token": "<s>", "sep_token": "</s>"} | {
    f"{role}_token": f"<{role}>" for role in ("pad", "unk", "mask")
}
BERT = Family(("vocab.txt",), wordpiece.ROLES, wordpiece.template)
MPNET = Family(("vocab.txt",), _ANGLED | {"unk_token": "[UNK]"}, _roberta_template)
ROBERTA = Family(("vocab.json", "merges.txt"), _ANGLED, _roberta_template)
XLM_ROBERTA = Family((), _ANGLED, _roberta_template)
DEBERTA = Family(("spm.model",), wordpiece.ROLES, wordpiece.template, unigram.deberta)
_ALBERT_ROLES = wordpiece.ROLES | {"pad_token": "<pad>", "unk_token": "<unk>"}
ALBERT = Family(("spiece.model",), _ALBERT_ROLES, wordpiece.template, unigram.albert)
PLAIN = Family()  # Its tokenizer.json says everything.

# By model type, or by the name of the class in lower case and without "Tokenizer".
_NAMED = {
    **dict.fromkeys(["bert", "distilbert", "electra", "convbert", "mobilebert"], BERT),
    **dict.fromkeys(["squeezebert", "layoutlm", "retribert"], BERT),
    **dict.fromkeys(["roberta", "bart", "longformer"], ROBERTA),
    **dict.fromkeys(["xlm-roberta", "xlmroberta", "camembert"], XLM_ROBERTA),
    **dict.fromkeys(["deberta-v2", "debertav2"], DEBERTA),
    "mpnet": MPNET,
    "albert": ALBERT,
}
# These do part of their work in Python, so even a tokenizer.json beside them gives other ids.
_NEEDS = {
    "bertjapanese": "MeCab or another Japanese word splitter",
    "roformer": "jieba",
    "phobert": "its own BPE code",
    "bertweet": "its own BPE code",
}
_SPLITTERS = {"mecab": "MeCab", "sudachi": "Sudachi", "jumanpp": "Juman++"}


def identify(folder: Path, config: Mapping[str, Any], model_config: Mapping[str, Any]) -> Family:
    """The family that `tokenizer_config.json` or else `config.json` names, if it can run here."""
    named = str(config.get("tokenizer_class") or model_config.get("tokenizer_class") or "")
    key = named.removesuffix("Fast").removesuffix("Tokenizer").lower()
    remote = config.get("auto_map") or {}
    needs = _SPLITTERS.get(str(config.get("word_tokenizer_type"))) or _NEEDS.get(key)
    if isinstance(remote, list) or "AutoTokenizer" in remote:
        needs = "Python code from the model's own repository (auto_map)"
    if needs:
        raise UsageError(
            f"{folder}: its tokenizer{f', {named},' if named else ''} needs {needs}, which the "
            "trainer does not run. Choose a model whose tokenizer.json does all the work."
        )
    family = _NAMED.get(key or model_config.get("model_type", "bert"), PLAIN)
    if (folder / "tokenizer.json").exists():
        return PLAIN if family.from_model else family
    for each in (family,) if named else (family, BERT, ROBERTA):
        if each.files and all((folder / name).exists() for name in each.files):
            return each
    raise UsageError(_lacking(folder, named, family))


def _lacking(folder: Path, named: str, family: Family) -> str:
    if family.files and not any(folder.glob("*.model")):
        return (
            f"{folder} has no {' and '.join(family.files)}, nor a tokenizer.json. Copy the "
            "tokenizer's files there from the model that this one was made from."
        )
    is_sentencepiece = family is XLM_ROBERTA or any(folder.glob("*.model"))
    kind = "a SentencePiece model" if is_sentencepiece else named or "its tokenizer"
    return (
        f"{folder} has no tokenizer.json, and the trainer cannot run {kind} without one. To write "
        "one, run in Python: transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(DIR)"
    )
