"""Before a run relies on the GPU's kernels, they are compared with plain ops on the card itself.

A driver, a card or a release of Triton that they have not met could make them wrong without any
error. The check has the run's own sizes, on two layers with random weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.errors import TrainerError
from trainer.machine.quiet import tf
from trainer.nn import lstm, ops
from trainer.nn.architecture import Architecture
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.compiled.buffers import placeholders
from trainer.nn.compiled.model import model_for
from trainer.nn.compiled.plan import Call, Plan
from trainer.nn.compiled.shapes import Padding
from trainer.nn.crf.chains import Allowed
from trainer.nn.crf.head import over_words
from trainer.nn.encoder import Encoder
from trainer.nn.inputs import Feed, real_terms
from trainer.nn.parameters import Parameters
from trainer.nn.passes import Head, PlainModel
from trainer.nn.tuning import Tuning
from trainer.nn.weight import Start, Weight
from trainer.text.tokens import Tokens, Words

# Of the difference's norm to the result's. Two ways of rounding to bf16 differ by about 0.01.
TOLERANCE = 0.05
_LENGTHS, _VOCABULARY, _LSTM_WIDTH = np.array([70, 1, 33, 2, 5, 140]), 64, 24


class Needs(NamedTuple):
    """The kernels that a graph uses."""

    layers: bool
    crf: tuple[int, int] | None  # its heads and tags
    lstm: bool

    @classmethod
    def of(cls, graph: tf.Graph, plan: Plan | None) -> Needs:
        kernels = plan.kernels.values() if plan else []
        crfs = [dict(each.constants) for each in kernels if each.name.startswith("crf.")]
        crf = (crfs[0]["HEADS"], crfs[0]["K"]) if crfs else None
        cudnn = any(op.type == "CudnnRNNV3" for op in graph.get_operations())
        return cls(len(kernels) > len(crfs), crf, cudnn)


def require(
    session: Session,
    config: Architecture,
    tuning: Tuning,
    plan: Plan | None,
    max_length: int | None = None,
) -> None:
    """For the kernels of the session's graph. Training gives `max_length`, and adds gradients."""
    if not (tuning.triton or tuning.cudnn) or not any(needs := Needs.of(session.graph, plan)):
        return
    with session.compiling():
        comparison = Comparison(config, tuning, needs, max_length)
        errors = comparison.errors(Session(comparison.graph, session.device, _alone(session)))
    for name, error in errors.items():
        if not error <= TOLERANCE:
            raise TrainerError(
                f"on this card ({session.device.name}), the fused kernels and the plain ops "
                f"disagree: {name} differs by {error:.0%} of its size, where {TOLERANCE:.0%} is "
                "allowed. Add --kernels plain, and please report the card and its driver."
            )


def _alone(session: Session) -> Ranks:
    return Ranks(session.ranks.watchdog)


class Comparison:
    """A graph that computes the same things with and without the kernels."""

    def __init__(
        self, config: Architecture, tuning: Tuning, needs: Needs, max_length: int | None
    ) -> None:
        config = config.first_layers(min(2, config.num_hidden_layers))
        self._config, self._tuning = config.with_vocab_size(_VOCABULARY), tuning
        self._max_length, self._models = max_length, list[PlainModel]()
        self._batch = self._made_up(min(max_length or config.max_length, config.max_length))
        self.graph, self.parameters = tf.Graph(), Parameters()
        with self.graph.as_default():
            self._seed = tf.compat.v1.placeholder(tf.int32, [2])
            ours = dict(self._results(tuning, needs))
            theirs = dict(self._results(replace(tuning, triton=0, cudnn=False), needs))
            self.names = list(theirs)
            self.found = tf.stack([_error(ours[name], theirs[name]) for name in theirs])
            self._plan = Plan(placeholders(), tuning.triton, [self.found]) if tuning.xla else None

    def errors(self, session: Session) -> dict[str, float]:
        session.load([each.variable for each in self.parameters], self._weights())
        fetches, feed = self.call().for_session() if self._plan else ([self.found], self._feed())
        (found,) = session.run("a check of the kernels", fetches, feed)
        session.close()
        return dict(zip(self.names, found.tolist(), strict=True))

    def call(self) -> Call:
        assert self._plan is not None
        return self._plan.pack(self._feed())

    def _weights(self) -> list[np.ndarray]:
        random, drawn = np.random.default_rng(0), {}
        for weight in self.parameters.weights():
            noise = deviation(weight) * random.standard_normal(weight.shape, np.float32)
            drawn[weight.name] = noise + np.float32(weight.start is Start.ONES)
        return [each.join(drawn) for each in self.parameters]

    def _feed(self) -> Feed:
        feeds = (model.feed(self._batch) for model in self._models)
        return {self._seed: [1, 1]} | {key: x for feed in feeds for key, x in feed.items()}

    def _made_up(self, longest: int) -> MicroBatch:
        """Each token is a word."""
        lengths, random = np.minimum(_LENGTHS, longest), np.random.default_rng(0)
        ids, types = (random.integers(most, size=lengths.sum()) for most in (_VOCABULARY, 2))
        places = np.concatenate(list(map(np.arange, lengths)))
        words = Words(lengths, places, np.zeros((len(ids), 0), np.int64))
        tokens = Tokens(ids, types, lengths, np.ones_like(lengths), words=words)
        padding, shape = Padding(self._tuning.token_block), None
        if self._tuning.xla:
            _, sequences, _, packs, width = padding.needed(tokens, 0)
            shape = padding.holding([Shape(len(ids) + 1, sequences, 0, packs + 1, width)])
            shape = shape._replace(selected=shape.tokens)
        return MicroBatch(tokens, np.arange(len(lengths)), shape=shape)

    def _results(self, tuning: Tuning, needs: Needs) -> Iterator[tuple[str, tf.Tensor]]:
        heads: Mapping[str, Head | None] = {
            "the layers": (lambda encoder: encoder.tokens()) if needs.layers else None,
            "the CRF": needs.crf and _crf(*needs.crf),
            "the LSTM": _lstm if needs.lstm else None,
        }
        for name, head in heads.items():
            if head is not None:
                yield from self._passes(name, head, tuning)

    def _passes(self, name: str, head: Head, tuning: Tuning) -> Iterator[tuple[str, tf.Tensor]]:
        dropped, outputs = (self._seed, self._max_length) if self._max_length else (), []
        model = model_for(self._config, self.parameters, tuning, self._batch, *dropped)
        self._models.append(model)

        def terms(encoder: Encoder) -> tf.Tensor:
            found = head(encoder)
            outputs.append(tf.where(encoder.inputs(real_terms)[:, None] > 0, found, 0.0))
            return outputs[0] * np.cos(np.arange(found.shape[1], dtype=np.float32))

        if self._max_length:
            for each, x in model.backward(
                terms, tf.constant(1.0), lambda _: True
            ).gradients.items():
                yield f"the gradient of {each.weights[0].name} in {name}", x
        else:
            model.forward(terms)
        yield f"the output of {name}", outputs[0]


def deviation(weight: Weight) -> float:
    """Of its random values. It is more than a new model's, so that an error in any term shows."""
    return weight.shape[-1] ** -0.5 if len(weight.shape) == 2 else 0.2


def _error(found: tf.Tensor, expected: tf.Tensor) -> tf.Tensor:
    return tf.norm(found - expected) / (tf.norm(expected) + 1e-20)


def _ids(batch: MicroBatch) -> Array:
    return batch.per_token(batch.tokens.ids.astype(np.int64))


def _vectors(encoder: Encoder, name: str, *shape: int) -> tf.Tensor:
    table = encoder.weight(Weight(name, (_VOCABULARY, *shape)))
    return tf.ensure_shape(5 * ops.lookup(table, encoder.inputs(_ids)), [None, *shape])


def _crf(heads: int, tags: int) -> Callable[[Encoder], tf.Tensor]:
    def head(encoder: Encoder) -> tf.Tensor:
        shapes = {"transitions": (tags, tags), "starts": (tags,), "ends": (tags,)}
        scores = [5 * encoder.weight(Weight(name, (heads, *shapes[name]))) for name in shapes]
        crf = over_words(
            encoder, [_vectors(encoder, "emissions", heads, tags), *scores], [tags] * heads
        )
        truth = tf.stack([encoder.inputs(_ids) % tags] * heads, 1)
        best = tf.ensure_shape(
            crf.word_losses(crf.decode([Allowed.everything(tags)] * heads)), [None, heads]
        )
        return tf.concat([crf.terms(truth), tf.stop_gradient(best)], 1)

    return head


def _lstm(encoder: Encoder) -> tf.Tensor:
    x = _vectors(encoder, "vectors", _LSTM_WIDTH)
    return tf.concat(lstm.neighbours(encoder, "lstm", x, _LSTM_WIDTH + 8), 1)
