"""A loop over steps that differ in size."""

from __future__ import annotations

from collections.abc import Callable

from trainer.machine.quiet import tf

Step = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def scan(
    step: Step,
    state: tf.Tensor,
    inputs: tf.Tensor,
    sizes: tf.Tensor,
    output: tf.TensorSpec,
    *,
    reverse: bool = False,
) -> tf.Tensor:
    """Cut `inputs` into runs of `sizes` rows, and join what `step` makes of each.

    `step(state, rows)` returns the next state and one `output` for each row. The host knows the
    counter and every size beforehand, so it never waits for the device. There is no gradient.
    """
    count, lists = tf.size(sizes), tf.raw_ops
    input_shape, output_shape = inputs.shape[1:].as_list(), output.shape.as_list()
    runs = lists.TensorListSplit(tensor=inputs, element_shape=[-1, *input_shape], lengths=sizes)

    def body(done: tf.Tensor, state: tf.Tensor, made: tf.Tensor) -> tuple[tf.Tensor, ...]:
        index = count - 1 - done if reverse else done
        rows = lists.TensorListGetItem(
            input_handle=runs,
            index=index,
            element_shape=[-1, *input_shape],
            element_dtype=inputs.dtype,
        )
        state, item = step(state, rows)
        return done + 1, state, lists.TensorListSetItem(input_handle=made, index=index, item=item)

    empty = lists.TensorListReserve(
        element_shape=[-1, *output_shape], num_elements=count, element_dtype=output.dtype
    )
    *_, made = tf.while_loop(
        lambda done, *_: done < count,
        body,
        (0, state, empty),
        (tf.TensorShape([]), tf.TensorShape([None, *state.shape[1:]]), empty.shape),
    )
    return lists.TensorListConcat(
        input_handle=made, element_dtype=output.dtype, element_shape=[None, *output_shape]
    ).tensor
