"""Words, their pieces and their windows; and the LSTMs that read them."""

import dataclasses
import random

import numpy as np
import pytest

from tests import support
from tests.data.reading import LETTERS
from tests.models.harness import Built, random_tokens
from trainer.data import batches
from trainer.data.rows import Row
from trainer.machine.quiet import tf
from trainer.models.bert import Bert
from trainer.models.pretrained import describe
from trainer.nn import lstm, ops
from trainer.nn.weight import Weight
from trainer.tasks.tag.tagging import Column, Sentence, Tagging
from trainer.tasks.tag.tokenizer import SentenceTokenizer
from trainer.text.tokens import Words


def encode(tokenizer, *sentences, predicate=None, features=None):
    made = (Sentence(tuple(words), {}, features or {}, predicate) for words in sentences)
    return tokenizer.encode_rows([Row("", extra=each) for each in made])


def test_pieces_and_first_pieces_are_those_of_transformers():
    import transformers

    words = ["Ünaffable", "U.S.", "http://t.co/a1", "北京", "can't", "😀", "New York", "x" * 150]
    theirs = transformers.BertTokenizer.from_pretrained(support.TINY)(
        words, is_split_into_words=True
    )
    ours = encode(SentenceTokenizer(describe(support.TINY).vocabulary, 64, None), words)
    assert ours.ids.tolist() == theirs["input_ids"]
    assert ours.words.places.tolist() == [theirs.word_ids().index(at) for at in range(len(words))]


@pytest.mark.parametrize("seed", range(30))
def test_every_word_is_read_where_it_has_the_most_context(seed):
    chance = random.Random(seed)
    length = chance.randint(3, 14)
    overlap = chance.choice([None, *range(length - 2)])
    spellings = ["a", "bc", "defghijklmnopqrstuv", "", "\u200b", "w"]
    sentences = [chance.choices(spellings, k=chance.choice([0, 1, 3, 200])) for _ in range(4)]
    tokens = encode(SentenceTokenizer(LETTERS, length, overlap), *sentences, predicate=2)
    assert tokens.words.counts.tolist() == list(map(len, sentences))
    assert tokens.lengths.max() <= length

    room = length - 2
    stride = room - ((length - 2) // 4 if overlap is None else overlap)
    for row, words in enumerate(sentences):
        own = tokens.take(np.array([row]))
        pieces = [LETTERS.pieces[number] for number in own.ids]
        sizes = [len(word) if word.isalpha() else 1 for word in words]
        for at, place in enumerate(own.words.places.tolist()):
            assert pieces[place] == (words[at][0] if words[at].isalpha() else "[UNK]")
            assert own.types[place] == (at == 2)
            window, inside = divmod(place, length)
            first = sum(sizes[:at])
            assert window * stride + inside - 1 == first
            margins = [
                min(first - start, start + room - 1 - first)
                for start in range(0, own.windows[0] * stride, stride)
            ]
            assert margins[window] == max(margins)


def test_a_feature_that_the_model_lacks_is_zero():
    tokenizer = SentenceTokenizer(LETTERS, 9, None, Tagging((), (Column("pos", ("N", "V")),)))
    tokens = encode(tokenizer, "abc", features={"pos": ["V", "X", "N"]})
    assert tokens.words.features.tolist() == [[2], [0], [1]]


def test_a_very_long_row_is_not_padded_together_with_many_short_ones():
    pieces = batches.micro_batches(np.array([5] * 400 + [4000]), 8192)
    assert list(map(len, pieces)) == [400, 1]


def test_stacked_lstms_and_their_gradients_equal_pytorchs():
    import torch

    config, units, depth = Bert(20, 8, 1, 2, 8, 16), 3, 4
    counts, chance = [4, 0, 1, 6], np.random.default_rng(0)
    places = np.concatenate([1 + np.arange(count) for count in counts])
    words = Words(np.array(counts), places, np.zeros((len(places), 0), np.int64))
    tokens = dataclasses.replace(random_tokens([n + 2 for n in counts], 20), words=words)
    shapes = config.shapes() | {"x": (sum(counts), 5)}
    for layer in range(depth):
        shapes[f"s.{layer}.weight"] = (5 + units * (2 if layer else 1), 4 * units)
        shapes[f"s.{layer}.bias"] = (4 * units,)
    weights = {name: chance.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    def head(encoder):
        x = ops.lookup(encoder.weight(Weight("x", shapes["x"])), np.arange(sum(counts)))
        return tf.stack(lstm.stack(encoder, "s", x, units, depth))

    built = Built(config, weights, head, training=True)
    theirs = {
        name: torch.tensor(weights[name], requires_grad=True)
        for name in built.parameters.shapes().keys() - config.shapes()
    }

    def scan(layer, x):
        """The trainer's gates are i, g, f, o, with 1 added to f; PyTorch's are i, f, g, o."""
        order = torch.arange(4 * units).reshape(4, units)[[0, 2, 1, 3]].flatten()
        weight, bias = theirs[f"s.{layer}.weight"].T[order], theirs[f"s.{layer}.bias"][order]
        values = {
            "weight_ih_l0": weight[:, :-units],
            "weight_hh_l0": weight[:, -units:],
            "bias_ih_l0": bias,
            "bias_hh_l0": torch.tensor([0.0, 1, 0, 0]).repeat_interleave(units),
        }
        return torch.func.functional_call(torch.nn.LSTM(x.shape[1], units), values, x)[0]

    def sentence(x):
        forward = scan(0, x)
        backward = scan(1, torch.cat([x, forward], 1).flip(0)).flip(0)
        forward = forward + scan(2, torch.cat([x, backward], 1))
        backward = backward + scan(3, torch.cat([x, forward], 1).flip(0)).flip(0)
        return torch.stack([forward, backward])

    expected = torch.cat([sentence(x) for x in theirs["x"].split(counts) if len(x)], 1)
    expected.sin().sum().backward()
    np.testing.assert_allclose(built.run(tokens), expected.detach(), atol=1e-5)
    gradients = built.gradients(tokens)
    for name in theirs:
        gradient = gradients[name]
        np.testing.assert_allclose(gradient, theirs[name].grad, atol=1e-4, err_msg=name)
