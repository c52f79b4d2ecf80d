"""A part of the graph, as programs for each set of shapes that it is fed.

The graph is built once, from the same blocks as the plain one, and is never run itself. For each
set of shapes its ops are copied into programs, where every size is a constant.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trainer.distributed.session import COMPILED
from trainer.kernels.gpu import ptx
from trainer.machine.quiet import tf
from trainer.nn.compiled import buffers
from trainer.nn.compiled.buffers import Layout, Packed, Place
from trainer.nn.compiled.cut import SIZES, Cut, Part
from trainer.nn.compiled.program import Program
from trainer.nn.inputs import Feed
from trainer.nn.launch import launch_of


class Call(NamedTuple):
    """A feed, as a plan takes it."""

    plan: Plan
    packed: Packed
    layout: Layout
    loose: Feed  # for the ops between the programs

    def for_session(self) -> tuple[list[tf.Tensor], Feed]:
        """What to fetch and feed for the plan's `fetches`, where its buffers are placeholders."""
        plan, bound = self.plan, self.plan.bound(self.layout)
        feed = bound.feed(self.loose) | dict(zip(plan.buffers, self.packed, strict=True))
        return [bound.copies[x] for x in plan.fetches], feed


class Bound(NamedTuple):
    """A plan for one layout."""

    copies: Mapping[tf.Tensor, tf.Tensor]  # what stands for each tensor that leaves a program
    calls: list[tf.Operation]  # of the programs, in order

    def feed(self, loose: Feed) -> Feed:
        return {self.copies.get(tensor, tensor): value for tensor, value in loose.items()}


class Plan:
    """The programs read their placeholders from `packed`. Kernels are for that `capability`."""

    def __init__(
        self,
        packed: Packed,
        capability: int,
        fetches: Sequence[tf.Tensor] = (),
        writes: Mapping[tf.Variable, tf.Tensor] = {},
        replaced: Mapping[tf.Tensor, tf.Tensor] = {},
    ) -> None:
        self.buffers, self._capability, self.fetches = packed, capability, fetches
        self._cut = cut = Cut(fetches, writes, replaced)
        ops = [op for part in cut.parts for op in (*part.ops, *part.block)]
        inside = (x for part in cut.parts for x in part.inputs)
        self._fed = [x for x in dict.fromkeys(inside) if x.op.type == "Placeholder"]
        between = [op for part in cut.parts for op in part.block]
        self._loose = {x for op in between for x in (*cut.operands(op), *op.outputs)}
        self.kernels = {
            op: launch.kernel([x.value_index for x in op.outputs if x in cut.read])
            for op in ops
            if (launch := launch_of(op))
        }
        self._programs: dict[tuple[Layout, int], tuple[Program, list[tf.Tensor]]] = {}
        self._bound: dict[tuple[Layout, bool], Bound] = {}
        packed.integers.graph.add_to_collection(COMPILED, True)

    def pack(self, feed: Feed) -> Call:
        loose = {tensor: value for tensor, value in feed.items() if tensor in self._loose}
        return Call(self, *buffers.pack(self._fed, feed), loose)

    def is_bound(self, layout: Layout) -> bool:
        return any(known == layout for known, _ in self._bound)

    def bound(self, layout: Layout, alone: bool = False) -> Bound:
        """With `alone`, each collective gives back what it is given, and waits for nobody."""
        if (layout, alone) not in self._bound:
            with self.buffers.integers.graph.as_default(), tf.name_scope("compiled"):
                self._bound[layout, alone] = self._bind(layout, alone)
        return self._bound[layout, alone]

    def _bind(self, layout: Layout, alone: bool) -> Bound:
        copies: dict[tf.Tensor, tf.Tensor] = {}
        places, calls = dict(zip(self._fed, layout.places, strict=True)), []
        shapes = {x: tf.TensorShape(place.shape) for x, place in places.items()}
        for number, part in enumerate(self._cut.parts):
            if (layout, number) not in self._programs and (part.outputs or part.writes):
                self._programs[layout, number] = self._program(part, layout, places, copies, shapes)
            if (layout, number) in self._programs:
                program, arguments = self._programs[layout, number]
                calls.append(program.call([copies.get(x, x) for x in arguments]))
                copies.update(zip(part.outputs, calls[-1].outputs, strict=True))
            self._copy_block(part.block, copies, alone)
        fetched = {x: copies[self._cut.origin(x)] for x in self.fetches}
        return Bound(copies | fetched, calls)

    def _copy_block(
        self, block: Sequence[tf.Operation], copies: dict[tf.Tensor, tf.Tensor], alone: bool
    ) -> None:
        made: dict[tf.Operation, tf.Operation] = {}
        for op in block:
            operands = [copies.get(x, x) for x in self._cut.operands(op)]
            more: dict[str, Any] = {}
            if op.type.startswith("Horovod"):
                if alone:
                    copies.update(zip(op.outputs, operands, strict=False))
                    continue
                # Ranks match collectives by name, and each may be at another shape.
                more["ignore_name_scope"] = tf.compat.v1.AttrValue(b=True)
            after = [made[each] for each in op.control_inputs if each in made]
            with tf.device(op.device), tf.control_dependencies(after):
                made[op] = _copy(op, operands, op.name.replace("/", "."), more)
            for tensor, copy in zip(op.outputs, made[op].outputs, strict=True):
                copy.set_shape(tensor.shape)
                copies[tensor] = copy

    def _program(
        self,
        part: Part,
        layout: Layout,
        places: Mapping[tf.Tensor, Place],
        copies: Mapping[tf.Tensor, tf.Tensor],
        shapes: dict[tf.Tensor, tf.TensorShape],
    ) -> tuple[Program, list[tf.Tensor]]:
        """With its arguments. It adds its own tensors to `shapes`, for the programs after it."""
        reads = {x: x.op.inputs[0] for x in part.inputs if x.op.type == "ReadVariableOp"}
        specs = {
            handle: tf.TensorSpec(handle.op.get_attr("shape"), handle.op.get_attr("dtype"))
            for handle in [*part.writes, *reads.values()]
        }
        variables = len(specs)
        for x in part.inputs:
            if x in places:
                buffer = self.buffers[places[x].buffer]
                specs[buffer] = tf.TensorSpec([layout.sizes[places[x].buffer]], buffer.dtype)
            elif x not in reads:
                specs[x] = tf.TensorSpec(copies[x].shape, x.dtype)
        compiled = ptx.compiled(self.kernels.values(), self._capability)

        def body(*arguments: tf.Tensor) -> list[tf.Tensor]:
            own = dict(zip(specs, arguments, strict=True))
            own |= {x: own[handle] for x, handle in reads.items()}
            for x in filter(places.__contains__, part.inputs):
                own[x] = places[x].read(own[self.buffers[places[x].buffer]], x.dtype)
            for op in part.ops:
                own.update(zip(op.outputs, results_of(op, own), strict=True))
            shapes.update((x, copy.shape) for x, copy in own.items() if copy is not None)
            return [own[x] for x in [*part.writes.values(), *part.outputs]]

        def results_of(op: tf.Operation, own: Mapping[tf.Tensor, tf.Tensor]) -> Sequence[Any]:
            given = self._cut.operands(op)
            if op.type in SIZES:
                (x,) = given
                shape = own[x].shape if x in own else shapes.get(x, x.shape)
                if shape.is_fully_defined():
                    return [tf.constant(SIZES[op.type](shape), op.outputs[0].dtype)]
            operands = [own[x] for x in given]
            if launch := launch_of(op):
                return launch.emit(self.kernels[op], compiled[self.kernels[op]], operands)
            return _copy(op, operands).outputs

        return Program(body, list(specs.values()), variables, len(part.writes)), list(specs)


def _copy(
    op: tf.Operation,
    operands: Sequence[tf.Tensor],
    name: str | None = None,
    more: Mapping[str, Any] = {},
) -> tf.Operation:
    hidden = ("_class", "_gradient_op_type", "_output_shapes")
    attributes = {key: value for key, value in op.node_def.attr.items() if key not in hidden}
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(op.type, operands, name=name, attrs={**attributes, **more})
