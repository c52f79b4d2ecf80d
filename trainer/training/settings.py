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
        "a hub NAME[@REVISION], a Hugging Face or Google checkpoint folder, or one trained here",
        metavar="NAME_OR_DIR",
        path=True,
    )
    lowercase: bool | None = setting(
        None, "lower-case the text (default: as the model was trained)"
    )
    layers: int | None = setting(None, "keep only the first N layers", at_least=1)
    freeze_layers: int | None = setting(
        None, "leave the embeddings and the first N layers untrained", at_least=0
    )
    head: str | None = setting(
        None,
        "cls (the default) is BERT's pooler, mean averages the tokens, rcnn adds a BiLSTM; "
        "--task tag has crf (its default), softmax and bilstm-crf",
        choices=registry.heads(),
    )
    dropout: float | None = setting(
        None, "dropout rate (default: the model's)", at_least=0, below=1
    )


@dataclass(frozen=True)
class OptimiserSettings:
    TITLE = "Optimiser"

    batch_size: int = setting(32, "examples in one update, over all ranks", at_least=1)
    epochs: float = setting(3.0, "passes over the training data", above=0)
    max_steps: int | None = setting(None, "updates to make; replaces --epochs", at_least=1)
    learning_rate: float = setting(5e-5, "the peak, reached after the warm-up", above=0)
    head_learning_rate: float | None = setting(
        None,
        "the peak for the layers on top of BERT (default: --learning-rate; 3e-3 for a new tagger)",
        above=0,
    )
    layer_decay: float = setting(
        1.0,
        "each layer's learning rate, as a share of that of the layer above it",
        above=0,
        at_most=1,
    )
    warmup: float = setting(0.1, "share of the steps spent warming up", at_least=0, below=1)
    schedule: str = setting(
        "linear",
        "the learning rate after the warm-up; the first two fall towards zero",
        choices=("linear", "cosine", "constant"),
    )
    optimizer: str = setting(
        "adamw", "lamb is for batches of thousands, at higher rates", choices=("adamw", "lamb")
    )
    weight_decay: float = setting(0.01, "decoupled; not on biases or layer norms", at_least=0)
    clip_norm: float = setting(1.0, "the largest global gradient norm; 0 never clips", at_least=0)
    bias_correction: bool = setting(False, "correct Adam's bias as PyTorch does; BERT does not")
    adam_epsilon: float = setting(1e-6, "added to Adam's denominator; PyTorch uses 1e-8", above=0)
    ema_decay: float = setting(
        0.0,
        "evaluate and save a moving average of the weights, which keeps this share at each step",
        at_least=0,
        below=1,
    )
    compress_gradients: bool = setting(
        False, "send gradients as fp16: half the bytes, but results then depend on the rank count"
    )
    seed: int = setting(42, "decides batches, dropout and new weights", at_least=0, below=2**31)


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
        None, "more texts, which are learned from the teacher alone", metavar="FILE", path=True
    )
    teacher_weight: float = setting(
        0.9, "the teacher's share of a labelled row's loss", at_least=0, at_most=1
    )
    teacher_temperature: float = setting(
        4.0, "divides both models' logits; higher gives unlikely labels more weight", above=0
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
        None, "steps between evaluations on dev (default: an epoch)", at_least=1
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
        "once training has ended, how long to keep trying an output that cannot be reached",
        metavar="SECONDS",
        at_least=0,
        may_change_on_resume=True,
    )
    profile: bool = setting(
        False, "write a trace of one step to profile.json", may_change_on_resume=True
    )


@dataclass(frozen=True)
class TrainSettings:
    config: str | None = setting(
        None,
        "a YAML job file of these settings; flags win",
        metavar="FILE",
        path=True,
        may_change_on_resume=True,
    )
    task: str = setting(registry.DEFAULT, "what to learn", choices=tuple(registry.installed()))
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
        return registry.find(self.task)

    @property
    def head(self) -> str:
        return self.model.head or self.spec.heads[0]

    def __post_init__(self) -> None:
        task = self.spec
        for flag, value, allowed in (
            ("--head", self.model.head, task.heads),
            ("--best-metric", self.run.best_metric, task.metrics),
        ):
            if value is not None and value not in allowed:
                raise UsageError(
                    f"--task {self.task} has no {flag} {value}. Choose from: {', '.join(allowed)}"
                )
        if self.machine.precision == "int8":
            raise UsageError(
                "--precision int8 is for predict, evaluate and embed. Train with --precision auto."
            )
        if self.distillation.teacher and not task.distils:
            able = " or ".join(name for name, spec in registry.installed().items() if spec.distils)
            raise UsageError(f"--teacher is for --task {able}, not {self.task}. Remove it.")
        registry.check_options(self.task, self.task_options)
        if task.check:
            task.check(task.own_options(self.task_options), self.head)
