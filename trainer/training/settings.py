"""The settings of `trainer train`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trainer.data.settings import DataSettings, ReadSettings
from trainer.errors import UsageError
from trainer.machine.settings import MachineSettings
from trainer.settings import declared, setting
from trainer.tasks import TaskSpec, registry

DEFAULT_MODEL = "google-bert/bert-base-uncased"
TaskOptions: Any = registry.options_for("train")


@dataclass(frozen=True)
class ModelSettings:
    TITLE = "Model"

    model: str = setting(
        DEFAULT_MODEL,
        "the model to start from: a hub NAME[@REVISION], a Hugging Face folder, a Google BERT "
        "checkpoint folder, or a run folder",
        metavar="NAME_OR_DIR",
        path=True,
    )
    lowercase: bool | None = setting(
        None, "lower-case the text (default: as the model was trained)"
    )
    layers: int | None = setting(None, "keep only the first N layers", at_least=1)
    freeze_layers: int | None = setting(
        None, "freeze the embeddings and the first N layers", at_least=0
    )
    head: str | None = setting(
        None,
        "the head on top of the encoder: mean (the default) averages the tokens, cls is the "
        "model's usual classifier, which transformers can load, and rcnn and rcnn-att add a "
        "BiLSTM. --task tag has crf (its default), softmax and bilstm-crf. The other tasks "
        "have one head each. A model that is trained on keeps its own",
        choices=registry.heads(),
    )
    dropout: float | None = setting(
        None, "dropout rate (default: the model's)", at_least=0, below=1
    )


@dataclass(frozen=True)
class OptimiserSettings:
    TITLE = "Optimiser"

    batch_size: int = setting(
        32, "the global batch size: examples in one update, over all ranks", at_least=1
    )
    epochs: float | None = setting(
        None,
        "passes over the training data (default: 3, or more where that would be few steps)",
        above=0,
        earlier_default=3.0,
    )
    max_steps: int | None = setting(None, "the number of updates; overrides --epochs", at_least=1)
    learning_rate: float | None = setting(
        None,
        "the encoder's peak learning rate, reached at the end of the warm-up (default: by the "
        "model's size; 5e-5 for BERT-base)",
        above=0,
        earlier_default=5e-5,
    )
    head_learning_rate: float | None = setting(
        None,
        "the peak learning rate of the head (default: --learning-rate; at least 3e-3 for a new "
        "head)",
        above=0,
    )
    layer_decay: float = setting(
        1.0,
        "layer-wise learning rate decay: each layer's rate is X times that of the layer above",
        above=0,
        at_most=1,
    )
    warmup: float = setting(0.1, "the fraction of the steps spent warming up", at_least=0, below=1)
    schedule: str = setting(
        "linear",
        "the learning rate schedule after the warm-up; linear and cosine decay towards zero",
        choices=("linear", "cosine", "constant"),
    )
    optimizer: str = setting(
        "adamw",
        "the optimiser; lamb suits batches of thousands, and needs a higher learning rate",
        choices=("adamw", "lamb"),
    )
    weight_decay: float = setting(
        0.01, "decoupled weight decay; biases and layer norms are exempt", at_least=0
    )
    clip_norm: float = setting(
        1.0, "clip gradients to this global norm; 0 turns clipping off", at_least=0
    )
    bias_correction: bool | None = setting(
        None,
        "use Adam's bias correction, as PyTorch does and the original BERT does not (default: on)",
        earlier_default=False,
    )
    adam_epsilon: float = setting(1e-6, "added to Adam's denominator; PyTorch uses 1e-8", above=0)
    ema_decay: float = setting(
        0.0,
        "evaluate and save an exponential moving average of the weights, with this decay; 0 turns "
        "it off",
        at_least=0,
        below=1,
    )
    compress_gradients: bool = setting(
        False,
        "exchange gradients in fp16, which halves the traffic but makes results depend on the "
        "number of ranks",
    )
    gradient_rank: int | None = setting(
        None,
        "exchange each large matrix's gradient as two factors of rank N (PowerSGD), for GPUs on an "
        "ordinary network; try 16. Results do not depend on the number of ranks",
        at_least=1,
        at_most=128,
    )
    seed: int = setting(
        42,
        "the random seed of the dev split, batch order, dropout and new weights",
        at_least=0,
        below=2**31,
    )

    def __post_init__(self) -> None:
        if self.gradient_rank and self.compress_gradients:
            raise UsageError(
                "--gradient-rank sends its factors in fp32, which is far less than "
                "--compress-gradients sends. Remove --compress-gradients."
            )

    @property
    def peak_rate(self) -> float:
        assert self.learning_rate is not None  # Preparing the job has filled it in.
        return self.learning_rate


@dataclass(frozen=True)
class DistillationSettings:
    TITLE = "Distillation"

    teacher: str | None = setting(
        None,
        "a trained classifier whose outputs the model also learns from",
        metavar="NAME_OR_DIR",
        path=True,
    )
    unlabelled: str | None = setting(
        None,
        "extra texts without labels, on which the model learns from the teacher alone",
        metavar="FILE",
        path=True,
    )
    teacher_weight: float = setting(
        0.9,
        "the weight of the distillation loss on a labelled row; the label gets the rest",
        at_least=0,
        at_most=1,
    )
    teacher_temperature: float = setting(
        4.0,
        "the temperature that divides both models' logits; a higher one softens their outputs",
        above=0,
    )

    def __post_init__(self) -> None:
        for name, item in declared(type(self)).items():
            if self.teacher is None and getattr(self, name) != item.default:
                raise UsageError(f"{item.flag} needs --teacher MODEL. Add that, or remove it.")


@dataclass(frozen=True)
class RunSettings:
    TITLE = "Run"

    output: str | None = setting(
        None,
        "the run folder, local or s3:// (default: under runs/, named after data and settings)",
        metavar="DIR",
        may_change_on_resume=True,
    )
    overwrite: bool = setting(
        False, "discard the run in --output and start afresh", may_change_on_resume=True
    )
    log_every: int = setting(
        10, "steps between lines of metrics.jsonl", at_least=1, may_change_on_resume=True
    )
    eval_every: int | None = setting(
        None,
        "steps between evaluations on dev (default: an epoch; only at the end, if dev is too "
        "small to choose among the default epochs)",
        at_least=1,
    )
    best_metric: str | None = setting(
        None,
        "the dev metric that picks the best model (default: the task's first)",
        choices=registry.metrics(),
    )
    patience: int | None = setting(
        None, "stop early after N evaluations in a row without a new best", at_least=1
    )
    checkpoint_every: int | None = setting(
        None, "steps between checkpoints", at_least=1, may_change_on_resume=True
    )
    checkpoint_minutes: float = setting(
        5.0, "minutes between checkpoints", above=0, may_change_on_resume=True
    )
    keep_checkpoints: int = setting(
        2, "how many checkpoints to keep", at_least=2, may_change_on_resume=True
    )
    outage_timeout: float = setting(
        1800.0,
        "how long to keep retrying after training has ended, if --output cannot be reached",
        metavar="SECONDS",
        at_least=0,
        may_change_on_resume=True,
    )
    profile: bool = setting(
        False, "write a profiler trace of one step to profile.json", may_change_on_resume=True
    )
    report_to: tuple[str, ...] = setting(
        (),
        "also log the run to this experiment tracker; may be repeated",
        choices=("mlflow", "wandb"),
        may_change_on_resume=True,
    )


@dataclass(frozen=True)
class TrainSettings:
    config: str | None = setting(
        None,
        "a YAML job file with these settings; flags on the command line override it",
        metavar="FILE",
        path=True,
        may_change_on_resume=True,
    )
    task: str | None = setting(
        None,
        "the task to train for (default: inferred from the data and the model)",
        choices=tuple(registry.installed()),
        earlier_default="multilabel",
    )
    data: DataSettings = field(default_factory=DataSettings)
    read: ReadSettings = field(default_factory=ReadSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)
    distillation: DistillationSettings = field(default_factory=DistillationSettings)
    task_options: TaskOptions = field(default_factory=TaskOptions)
    machine: MachineSettings = field(default_factory=MachineSettings)
    run: RunSettings = field(default_factory=RunSettings)

    @property
    def spec(self) -> TaskSpec:
        assert self.task is not None  # Preparing the job has filled it in.
        return registry.find(self.task)

    def __post_init__(self) -> None:
        if self.machine.precision == "int8":
            raise UsageError(
                "--precision int8 is for predict, evaluate and embed. Train with --precision auto."
            )
        if not self.possible_tasks:
            advice = "" if self.task else " No task has all of these flags, so name the --task."
            raise UsageError(
                f"{self.refusal(self.task or next(iter(registry.installed())))}{advice}"
            )

    @property
    def possible_tasks(self) -> list[str]:
        """The --task, or else all that the other settings suit."""
        tasks = [self.task] if self.task else registry.installed()
        return [task for task in tasks if self.refusal(task) is None]

    def refusal(self, task: str) -> str | None:
        """Why the other settings do not suit this task, if they do not."""
        spec, head = registry.find(task), self.model.head
        for flag, value, allowed in (
            ("--head", head, spec.heads),
            ("--best-metric", self.run.best_metric, spec.metrics),
        ):
            if value is not None and value not in allowed:
                return f"--task {task} has no {flag} {value}. Choose from: {', '.join(allowed)}."
        if self.distillation.teacher and not spec.distils:
            able = " or ".join(name for name, each in registry.installed().items() if each.distils)
            return f"--teacher is for --task {able}, not {task}. Remove it."
        try:
            registry.check_options(task, self.task_options)
            if spec.check:
                spec.check(spec.own_options(self.task_options), head or spec.heads[0])
        except UsageError as error:
            return str(error)
        return None
