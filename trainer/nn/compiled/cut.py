"""Cuts a graph into as few programs as the blocks that are marked `outside` allow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from trainer.machine.quiet import tf
from trainer.nn import outside

GIVEN = {"Placeholder", "ReadVariableOp", "VarHandleOp"}  # Any part may read these for itself.
SIZES = {"Shape": lambda shape: shape.as_list(), "Size": lambda shape: shape.num_elements()}


@dataclass
class Part:
    """A program, and the block that follows it. Either may be empty."""

    ops: list[tf.Operation]
    block: list[tf.Operation]
    inputs: list[tf.Tensor] = field(default_factory=list)
    outputs: list[tf.Tensor] = field(default_factory=list)
    writes: dict[tf.Tensor, tf.Tensor] = field(default_factory=dict)  # by the variable's handle


class Cut:
    """The parts that compute `fetches` and, last of all, give variables the values in `writes`.

    Each op is computed as late as it can be. `replaced` says what to read instead of some tensors.
    """

    def __init__(
        self,
        fetches: Sequence[tf.Tensor],
        writes: Mapping[tf.Variable, tf.Tensor],
        replaced: Mapping[tf.Tensor, tf.Tensor],
    ) -> None:
        self._replaced = replaced
        written = {variable.handle: self.origin(value) for variable, value in writes.items()}
        fetches = list(map(self.origin, fetches))
        wanted = [*fetches, *written.values()]
        self._order = {op: n for n, op in enumerate(outside.in_order(wanted[0].graph))}
        needed = self._upstream(wanted, set())
        blocks = [[op for op in ops if op in needed] for ops in outside.blocks(wanted[0].graph)]
        self._outside = {op for block in blocks for op in block}
        self._fixed: set[tf.Operation] = set()  # They follow from the shapes. Each part has them.
        # What follows a loop that nobody marked may have any shape.
        unsized = set(self._outside) if outside.loops(wanted[0].graph) else set()
        for op in self._sorted(needed):
            if unsized and any(x.op in unsized for x in self.operands(op)):
                unsized.add(op)
            elif op not in self._outside and (
                op.type in SIZES or all(x.op in self._fixed for x in self.operands(op))
            ):
                self._fixed.add(op)

        self.parts, done = [], set(self._outside)
        for block in [*filter(None, blocks), []]:
            read = [x for op in block for x in self.operands(op)] if block else wanted
            ops = self._upstream(read, done - self._fixed) - self._fixed
            self.parts.append(Part(self._sorted(ops), block))
            done |= ops
        self.parts[-1].writes = written
        self._connect(fetches)
        self.read = {x for op in needed for x in self.operands(op)} | set(wanted)

    def origin(self, tensor: tf.Tensor) -> tf.Tensor:
        """It looks through the ops that only carry a hand-written gradient."""
        while tensor.op.type == "IdentityN":
            tensor = tensor.op.inputs[tensor.value_index]
        return self.origin(self._replaced[tensor]) if tensor in self._replaced else tensor

    def operands(self, op: tf.Operation) -> list[tf.Tensor]:
        return list(map(self.origin, op.inputs))

    def _connect(self, fetches: Sequence[tf.Tensor]) -> None:
        """From the last part back, so that each knows what the later ones take from it."""
        taken = dict.fromkeys(fetches)
        for part in reversed(self.parts):
            taken |= dict.fromkeys(x for op in part.block for x in self.operands(op))
            own, for_block = set(part.ops), (x for op in part.block for x in self.operands(op))
            sizes = [x for x in dict.fromkeys(for_block) if x.op in self._fixed and x.op.inputs]
            part.outputs = [*(x for x in taken if x.op in own), *sizes]
            waiting = [*part.writes.values(), *sizes, *(x for op in own for x in self.operands(op))]
            while waiting:
                if (op := waiting.pop().op) in self._fixed and op not in own:
                    own.add(op)
                    waiting += [] if op.type in SIZES else self.operands(op)
            part.ops = self._sorted(own)
            read = [  # Other parts' shapes are known.
                x
                for op in part.ops
                for x in self.operands(op)
                if op.type not in SIZES or op not in self._fixed or x.op.type in GIVEN
            ]
            part.inputs = [
                x for x in dict.fromkeys([*read, *part.writes.values()]) if x.op not in own
            ]
            taken |= dict.fromkeys(part.inputs)

    def _upstream(self, tensors: Iterable[tf.Tensor], done: set[tf.Operation]) -> set[tf.Operation]:
        found, waiting = set(), [x.op for x in tensors]
        while waiting:
            if (op := waiting.pop()) not in found and op not in done and op.type not in GIVEN:
                found.add(op)
                waiting += [x.op for x in self.operands(op)]
                if not op.inputs and op.type != "Const":  # a clock, which waits for something
                    waiting += op.control_inputs
        return found

    def _sorted(self, ops: Iterable[tf.Operation]) -> list[tf.Operation]:
        return sorted(ops, key=self._order.__getitem__)
