"""`make gpu-graph`: every op of a step would run on the GPU, by TensorFlow's kernel registry.

The GPU build lists its kernels without a card. Only bookkeeping may stay on the host: shapes,
flags and other tensors of a few numbers, none of which may have to be fetched from the device.
"""

import pytest
from tensorflow.python.framework import kernels

from benchmarks.gpu import step as steps
from benchmarks.gpu.step import needed_for
from tests import runs
from tests.models import tiny
from tests.qa import made_up as questions
from tests.retrieval.made_up import pairs
from tests.tagging import made_up
from trainer import settings
from trainer.distributed import rendezvous
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.tasks import registry
from trainer.tasks.retrieval.nearest import block_graph
from trainer.training.graph import TrainingGraph
from trainer.training.preparation import prepare
from trainer.training.settings import TrainSettings

GIVEN = {"Placeholder", "Const", "Timestamp"}  # They read nothing from the device.
FREE = {"NoOp", "Identity", "IdentityN", "Reshape", "Shape", "ShapeN", "Switch", "Merge"}
FREE |= {"VarHandleOp", "ReadVariableOp", "AssignVariableOp", "ExpandDims", "EnsureShape"}
TASKS = registry.installed()
CASES = [(task, head, "fp32") for task, info in TASKS.items() for head in info.heads]
CASES += [(task, TASKS[task].heads[0], half) for task in TASKS for half in ("bf16", "fp16")]


def gpu_kernel(op):
    def fits(kernel):
        types = ((op.get_attr(c.name), c.allowed_values.list.type) for c in kernel.constraint)
        return all(
            t.as_datatype_enum in allowed for ts, allowed in types for t in tf.nest.flatten(ts)
        )

    listed = kernels.get_registered_kernels_for_op(op.type).kernel
    found = (k for device in ("GPU", "DEFAULT") for k in listed if k.device_type == device)
    return next((kernel for kernel in found if not kernel.label and fits(kernel)), None)


def on_host(op, tensors, arguments):
    """Those of an op's inputs or outputs that its GPU kernel keeps in host memory."""
    kernel, names = gpu_kernel(op), []
    for argument in arguments:
        listed = argument.type_list_attr and len(op.get_attr(argument.type_list_attr))
        names += [argument.name] * (
            op.get_attr(argument.number_attr) if argument.number_attr else listed or 1
        )
    pairs = zip(tensors, names, strict=True)
    return [t for t, name in pairs if kernel is None or name in kernel.host_memory_arg]


def is_small(tensor):
    return tensor.dtype == tf.resource or tensor.shape.num_elements() in range(9)


def problems(ops):
    for op in (op for op in ops if op.type not in GIVEN):
        inputs = on_host(op, op.inputs, op.op_def.input_arg)
        outputs = on_host(op, op.outputs, op.op_def.output_arg)
        is_shape = [t.dtype == tf.int32 and t.op.type != "Placeholder" for t in inputs + outputs]
        if gpu_kernel(op) is None and not all(is_shape):
            yield f"{op.name} ({op.type}) has no GPU kernel"
        for tensor in inputs + outputs:
            if not (is_small(tensor) or comes_from_shapes(tensor) or is_list_of_sizes(op, tensor)):
                yield f"{op.name} ({op.type}) works on {tensor.name} in host memory"
        for tensor in (t for t in inputs if t.op.type not in GIVEN and t.dtype != tf.resource):
            source = tensor.op
            if not any(
                tensor is t for t in on_host(source, source.outputs, source.op_def.output_arg)
            ):
                yield f"{op.name} ({op.type}) waits for {tensor.name} to leave the device"


def is_list_of_sizes(op, tensor):
    """The rows in each step of a scan: the host feeds them, or reads them off shapes."""
    if op.type.startswith("CudnnRNN"):  # It keeps a note for its backward pass on the host too.
        return tensor.dtype in (tf.int32, tf.int8)
    if op.type == "TensorListSplit":
        return tensor is op.inputs[2] and tensor.op.type == "Placeholder"
    return op.type == "TensorListConcat" and tensor is op.outputs[1]


def comes_from_shapes(tensor):
    if tensor.dtype != tf.int32:
        return False
    if tensor.op.type in ("Shape", "ShapeN", "Size", "Rank"):
        return True
    sources = list(tensor.op.inputs)
    return is_small(tensor) or (bool(sources) and all(map(comes_from_shapes, sources)))


@pytest.fixture(autouse=True)
def _gpu_build():
    assert tf.test.is_built_with_cuda(), "this needs the `tensorflow` package, not `tensorflow-cpu`"


def test_the_check_can_fail():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, [None])
        indices = tf.compat.v1.placeholder(tf.int32, [None])
        cases = {
            "has no GPU kernel": tf.strings.as_string(x),
            "in host memory": indices + 1,
            "to leave the device": tf.fill([tf.argmax(x)], 0.0),
        }
    for message, tensor in cases.items():
        assert any(message in problem for problem in problems(needed_for([tensor])))


@pytest.mark.parametrize(("task", "head", "precision"), CASES)
def test_a_step_stays_on_the_gpu(small_inputs, tmp_path, task, head, precision):
    rows = [{"text": row["text"], "label": n % 3} for n, row in enumerate(runs.ROWS[:40])]
    columns = {}
    if task == "tag":
        rows = [row | {"predicate": 0} for row in made_up.sentences(40, 0)]
        columns = {"label_column": ["tags", "kinds"], "feature_column": ["case"]}
    if task in ("retrieval", "rerank"):
        rows = pairs(0, 40, negatives=int(task == "rerank"))
    if task == "qa":
        rows = questions.rows(20, 0)
    paths = {
        "train": runs.write_rows(tmp_path / "rows.jsonl", rows),
        "model": small_inputs / "bert",
    }
    values = {"task": task, "head": head, "precision": precision, "dev_fraction": 0}
    values |= {"max_unknown": 1}
    values |= columns
    values |= {"loss": "focal"} if "loss" in TASKS[task].option_names else {}
    chosen = settings.build(TrainSettings, values | {k: str(v) for k, v in paths.items()})
    graph = TrainingGraph(prepare(chosen, rendezvous.join(), Device("gpu", "made up", 1)))
    update, sums = graph.update, graph.update.accumulator

    step = needed_for([update.apply, update.summed_status, *update.exchange.times])
    if found := sorted(set(problems(step | needed_for([sums.first, sums.later])))):
        pytest.fail("\n".join(found), pytrace=False)
    assert "BlockLSTM" not in {op.type for op in step}, "it launches kernels for each word"
    assert "BiasAddGrad" not in {op.type for op in step}, "it tunes itself for each new shape"
    assert not any("SparseSoftmax" in op.type for op in step), "--deterministic refuses it"
    launches = [op.name for op in step if op.type not in GIVEN | FREE]
    in_layer = sum("layer_0/" in name for name in launches)
    print(f"\n{task}, {head}, {precision}: {len(launches)} ops, {in_layer} in a layer's two passes")
    assert in_layer <= 150, "a GPU pays for each launch"


@pytest.mark.parametrize(
    ("task", "precision"), [("multilabel", "bf16"), ("multilabel", "fp32"), ("mlm", "fp16")]
)
@pytest.mark.parametrize("model_type", tiny.TYPES)
def test_each_architecture_stays_on_the_gpu(small_inputs, tmp_path, model_type, task, precision):
    tiny.write(tmp_path, model_type, num_hidden_layers=2)
    values = {"model": str(tmp_path), "train": str(small_inputs / "train.jsonl"), "task": task}
    values |= {"precision": precision, "dropout": 0.1, "xla": False}
    chosen = settings.build(TrainSettings, values)
    graph = TrainingGraph(prepare(chosen, rendezvous.join(), Device("gpu", "made up", 1)))
    step = needed_for([graph.optimiser.update, graph.update.summed_status])
    if found := sorted(set(problems(step))):
        pytest.fail("\n".join(found), pytrace=False)


def test_lamb_the_average_and_low_rank_factors_stay_on_the_gpu(small_inputs):
    values = {"model": str(small_inputs / "bert"), "train": str(small_inputs / "train.jsonl")}
    values |= {"optimizer": "lamb", "layer_decay": 0.9, "ema_decay": 0.9, "xla": False}
    values |= {"gradient_rank": 2}
    chosen = settings.build(TrainSettings, values)
    graph = TrainingGraph(prepare(chosen, rendezvous.join(), Device("gpu", "made up", 1)))
    assert not list(problems(needed_for([graph.update.apply, *graph.average.updates])))


@pytest.mark.parametrize("gpus", [1, 4])
def test_what_runs_between_the_programs_stays_on_the_gpu(small_inputs, gpus):
    values = {"model": str(small_inputs / "bert"), "train": str(small_inputs / "train.jsonl")}
    values |= {"optimizer": "lamb", "layer_decay": 0.9, "ema_decay": 0.9, "kernels": "plain"}
    programs = steps.programs(steps.Step.of(steps.job_for_gpu(gpus=gpus, **values)).calls(1))
    assert len(programs) == (1 if gpus == 1 else 2)
    # Horovod has GPU kernels only where it is built with CUDA.
    between = {op for op in needed_for(programs) if not op.type.startswith("Horovod")}
    assert not list(problems(between - set(programs)))


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_a_search_stays_on_the_gpu(similarity):
    with tf.Graph().as_default():
        _, found = block_graph(16, 10, similarity, 20.0)
    assert not list(problems(needed_for(found)))
