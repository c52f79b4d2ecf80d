"""What earlier releases stored, in today's form. No other package knows how they differed."""

from trainer.migrations.summaries import scored, scores

__all__ = ["scored", "scores"]
