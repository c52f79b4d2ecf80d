import random

import numpy as np
import pytest
import tokenizers

from tests.data.reading import LETTERS, NONE, rows_of
from tests.support import CHINESE, TINY, shared
from tests.text import made_up
from trainer.errors import UsageError
from trainer.models.pretrained import describe
from trainer.text.cleaning import clean
from trainer.text.tokenizer import MOST_WINDOWS, Tokenizer

AWKWARD = [
    "",
    "  \t\n",
    "Héllo, WORLD! Ünïcödé naïve İstanbul ß",
    "don't stop… “quoted” 3.14 e-mail@example.com",
    "混合 Chinese和English，全角ＡＢＣ１２３。한국어 カタカナ",
    "emoji 👩\u200d🔬 nul\0 control\x07 \ufffd line\u2028break nbsp\xa0here",
    "literal [SEP] and [MASK] and [sep] and [UNK]",
    "x" * 99 + " " + "y" * 101,
    "word " * 300,
]
REAL = {TINY: "goemotions/dev.tsv", CHINESE: "cail2019/divorce/dev.json"}


@pytest.fixture(scope="module", params=[TINY, CHINESE])
def model(request):
    from transformers import BertTokenizer

    reference = BertTokenizer.from_pretrained(request.param)
    return request.param, describe(request.param).vocabulary, reference


def sequences(tokens, field="ids"):
    return [part.tolist() for part in np.split(getattr(tokens, field), np.cumsum(tokens.lengths))][
        :-1
    ]


def assert_same(model, max_length, texts, pairs=None):
    _, vocabulary, reference = model
    expected = reference(texts, pairs, truncation=True, max_length=max_length)
    tokens = Tokenizer(vocabulary, max_length).encode(texts, pairs)
    assert sequences(tokens) == expected["input_ids"]
    assert sequences(tokens, "types") == expected["token_type_ids"]


def test_words_that_are_looked_up_give_the_ids_of_the_whole_text(model):
    chance = random.Random(0)
    parts = [*"aeΣ.\t\xa0\u0301\u200b北한", *" " * 6, "the", "[SEP]", "[MASK", "]", "x" * 60]
    texts = [clean("".join(chance.choices(parts, k=30))) for _ in range(500)]
    assert_same(model, 512, texts)
    assert len(model[1].word_cache) > 500


def test_ids_equal_transformers_on_awkward_text(model):
    assert_same(model, 128, AWKWARD)
    assert_same(model, 128, AWKWARD, AWKWARD[::-1])


def test_ids_equal_transformers_on_real_text(model):
    texts = [row.text for row in rows_of(shared(REAL[model[0]]), NONE)]
    assert len(texts) > 2000
    assert_same(model, 128, texts)


@pytest.mark.parametrize("max_length", [3, 4, 11, 12])
def test_pairs_are_cut_as_transformers_cuts_them(model, max_length):
    sizes = [(a, b) for a in range(15) for b in range(15)]
    assert_same(model, max_length, ["a " * a for a, _ in sizes], ["b " * b for _, b in sizes])


def test_a_huge_text_is_tokenised_in_segments_with_the_same_ids(model):
    _, vocabulary, reference = model
    words = ["unbelievable ", "tokenisers, ", "原告与被告。", "[SEP]", "1995年"]
    text = "".join(random.Random(0).choices(words, k=8000))
    ids, counts = Tokenizer(vocabulary, 128).pieces(["a", text])
    assert ids[1:].tolist() == reference(text, add_special_tokens=False)["input_ids"]
    assert counts.tolist() == [1, len(ids) - 1]


def test_windows_and_offsets_are_those_of_the_library(model):
    _, vocabulary, _ = model
    library = tokenizers.Tokenizer.from_str(vocabulary.definition)
    library.enable_truncation(200, stride=7)
    texts = [*AWKWARD, "  cafe\u0301 noir", "unbelievable, " * 1000]
    encodings = library.encode_batch(list(map(clean, texts)))
    windows = [window for each in encodings for window in (each, *each.overflowing)]
    tokenizer = Tokenizer(vocabulary, 200, 7)
    assert sequences(tokenizer.encode(texts)) == [window.ids for window in windows]
    assert made_up.offsets(tokenizer, texts).tolist() == [
        list(at) for w in windows for at in w.offsets
    ]
    pair = library.encode("one two", "three")
    assert made_up.offsets(tokenizer, ["one two"], ["three"]).tolist() == list(
        map(list, pair.offsets)
    )


def spelled(tokens):
    names = [
        piece.strip("#").replace("[CLS]", "<").replace("[SEP]", "|") for piece in LETTERS.pieces
    ]
    return ["".join(names[at] for at in ids) for ids in sequences(tokens)]


def test_windows_overlap_and_cover_the_text():
    measured = Tokenizer(LETTERS, 7, window_overlap=2).measure(["abcdefghijkl", "abcde", ""])
    assert spelled(measured.tokens) == ["<abcde|", "<defgh|", "<ghijk|", "<jkl|", "<abcde|", "<|"]
    assert measured.tokens.windows.tolist() == [4, 1, 1]
    assert measured.full_lengths.tolist() == [14, 7, 2]
    assert not measured.truncated.any()


def test_windows_of_a_pair_move_over_its_longer_text():
    tokenizer = Tokenizer(LETTERS, 9, window_overlap=1)
    measured = tokenizer.measure(["12", "abcdefg", "12345"], ["abcdefg", "12", "abcdef"])
    assert spelled(measured.tokens)[:4] == ["<12|abcd|", "<12|defg|", "<abcd|12|", "<defg|12|"]
    assert sequences(measured.tokens, "types")[2] == [0, 0, 0, 0, 0, 0, 1, 1, 1]
    assert measured.truncated.tolist() == [False, False, True]


def test_what_is_cut_is_reported():
    assert Tokenizer(LETTERS, 5).measure(["abc", "abcd"]).truncated.tolist() == [False, True]
    measured = Tokenizer(LETTERS, 3, 0).measure(["a " * MOST_WINDOWS, "a " * (MOST_WINDOWS + 1)])
    assert measured.tokens.windows.tolist() == [MOST_WINDOWS] * 2
    assert measured.truncated.tolist() == [False, True]


def test_no_rows_and_half_an_emoji():
    assert len(Tokenizer(LETTERS, 8, 2).encode([])) == 0
    assert spelled(Tokenizer(LETTERS, 8).encode(["ab \ud83d"])) == ["<ab|"]


def test_an_overlap_that_fills_the_window_is_refused():
    with pytest.raises(UsageError, match="--window-overlap 6 leaves no room"):
        Tokenizer(LETTERS, 8, 6)
