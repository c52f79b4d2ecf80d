"""`--task ordinal`: one of several ordered levels for each row, such as one to five stars.

Every command that lists tasks imports this module, so it imports nothing heavy.
"""

from dataclasses import dataclass

from trainer.tasks import TaskSpec, setting


@dataclass(frozen=True)
class Options:
    level_smoothing: float = setting(
        0.0, "move ordinal targets this far from 0 and 1", at_least=0, below=0.5
    )


SPEC = TaskSpec(
    task="trainer_ordinal.task:Ordinal",
    schema="trainer_ordinal.schema:Levels",
    metrics=("mae", "accuracy"),
    lower_is_better=("mae",),
    options=Options,
)
