"""Small tokenizers of each kind, trained here and saved as transformers saves them."""

import json

import numpy as np
import sentencepiece
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from trainer.text import files

SENTENCES = [
    "The quick brown fox doesn't jump over the lazy dog, unbelievably.",
    "Héllo, WORLD! Ünïcödé naïve İstanbul ß 3.14",
    "本院认为，应准予离婚。Chinese和English，全角ＡＢＣ１２３",
    "한국어 문장 カタカナ Привет, мир! مرحبا بالعالم नमस्ते दुनिया",
]
MIXED = [
    *SENTENCES,
    "",
    "two  spaces,   three\tand a\nline; emoji 👩\u200d🔬 nbsp\xa0here 龘",
    "literal [SEP] and [MASK] and </s> and <mask> and <e1> covid-19 x",
    "the fox " * 40,
]
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
SQUARE = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TYPES = ("bert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta", "modernbert")


def _byte_level(special):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        SENTENCES,
        trainers.BpeTrainer(
            vocab_size=330, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        ),
    )
    return backend


def _pieces():
    """Each character, and some longer pieces. The library's trainers of these are not seeded."""
    text = " ".join(SENTENCES)
    return [*sorted(set(text + text.lower()) - {" "}), "the", "fox", "un", "believ", "ably", "离婚"]


def tokenizer(model_type, **options):
    """The tokenizer that transformers has for this type of model."""
    if model_type == "roberta":
        model = json.loads(_byte_level(ANGLED).to_str())["model"]
        merges = list(map(tuple, model["merges"]))
        return transformers.RobertaTokenizer(model["vocab"], merges, **options)
    if model_type == "xlm-roberta":
        pieces = [*ANGLED, "▁", *_pieces(), "▁the", "▁fox", "▁un"]
        return transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces], **options)
    if model_type == "modernbert":
        backend = _byte_level(SQUARE)
        backend.add_tokens(["   ", "  "])
        backend.post_processor = files.wordpiece.template(("[CLS]", 2), ("[SEP]", 3))
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, **files.wordpiece.ROLES, **options
        )
    special = [*ANGLED, "[UNK]"] if model_type == "mpnet" else SQUARE
    pieces = [*special, *_pieces(), *(f"##{piece}" for piece in _pieces())]
    kind = transformers.MPNetTokenizer if model_type == "mpnet" else transformers.BertTokenizer
    return kind({piece: at for at, piece in enumerate(pieces)}, **options)


def write_sentencepiece(folder, model_type, texts=SENTENCES, kind="unigram", **options):
    """Its special tokens lie where the real model's do. Returns the number of pieces."""
    name, special = "spiece", {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
    special["control_symbols"] = ["[CLS]", "[SEP]", "[MASK]"]
    if model_type == "deberta-v2":
        tokens = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
        name, special = "spm", {f"{role}_piece": token for role, token in tokens.items()}
        special |= {f"{role}_id": at for at, role in enumerate(tokens)} | {"byte_fallback": True}
    with (folder / f"{name}.model").open("wb") as file:
        sizes = {"vocab_size": 450, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=file,
            model_type=kind,
            **sizes | special | options,
        )
    if not (folder / "config.json").exists():
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return len(sentencepiece.SentencePieceProcessor(str(folder / f"{name}.model")))


def save(folder, model_type, made=None):
    (made or tokenizer(model_type)).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


def offsets(tokenizer, texts, pairs=()):
    """For each token of `encode`, its start and end in its own text; (0, 0) for a special one."""
    ids, found, counts = tokenizer.located_pieces([*texts, *pairs])
    sources = tokenizer._cut(ids, counts, np.full(len(texts), bool(pairs)))[1]
    return np.pad(found, [(0, 1), (0, 0)])[sources]


def read(folder):
    return files.read(folder, json.loads((folder / "config.json").read_text()), 1000)
