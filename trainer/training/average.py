"""An exponential moving average of the weights, which is what a run evaluates and saves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameter, variable


class Average:
    """The weights after step n count in proportion to decay ** -n. With no decay, it does nothing.

    The shares always sum to 1, so the untrained weights play no part, however short the run.
    """

    def __init__(self, trained: Sequence[Parameter], decay: float) -> None:
        self._decay = decay
        self.variables = {
            p: variable(f"average/{p.weights[0].name}", p.value.shape) for p in trained if decay
        }
        self._share = tf.compat.v1.placeholder(tf.float32, [], "newest_share")
        self.updates, self._swaps = [], []
        for parameter, average in self.variables.items():
            before = average.read_value()
            self.updates.append(
                tf.raw_ops.ResourceApplyGradientDescent(
                    var=average.handle, alpha=self._share, delta=before - parameter.value
                )
            )
            with tf.control_dependencies([before, parameter.value]):
                self._swaps.append(parameter.variable.assign(before, read_value=False))
                self._swaps.append(average.assign(parameter.value, read_value=False))

    def share(self, step: int) -> float:
        """Of that step's weights in the average after it."""
        return (1 - self._decay) / (1 - self._decay**step)

    def add(self, session: Session, step: int) -> None:
        """Take in the weights of the step just made. A compiled step does that itself."""
        if self._decay:
            session.run("the average of the weights", self.updates, {self._share: self.share(step)})

    def swap(self, session: Session) -> None:
        """Exchange the model's weights with their average."""
        if self._decay:
            session.run("the averaged weights", self._swaps)
            session.derive()

    @contextmanager
    def in_model(self, session: Session) -> Iterator[None]:
        self.swap(session)
        yield
        self.swap(session)
