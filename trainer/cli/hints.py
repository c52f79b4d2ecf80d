"""What to tell a user who gives a setting that the command does not have."""

from __future__ import annotations

from collections.abc import Mapping

from trainer import settings
from trainer.cli.training_arguments import ADVICE


def for_unknown(word: str, declared: Mapping[str, settings.Setting]) -> str:
    """A sentence, with a space before it, or nothing. `word` is a flag or a job file's key."""
    trains = "learning_rate" in declared
    if trains and (advice := ADVICE.get(word.lstrip("-").replace("-", "_"))):
        return f" That name is from transformers. {advice}"
    known = [item.flag for item in declared.values()]
    if not word.startswith("-"):
        return settings.suggestion(word, (flag[2:] for flag in known if flag != "--config"))
    known += [f"--no-{item.flag[2:]}" for item in declared.values() if item.negatable]
    return settings.suggestion(word, known)
