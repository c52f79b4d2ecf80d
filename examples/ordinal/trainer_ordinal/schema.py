"""Rows whose label is a whole number. `trainer audit` reads them without TensorFlow."""

from typing import Any

from trainer.tasks.schemas import BadRow, Number


class Levels(Number):
    def parse(self, cell: Any) -> float:
        level = super().parse(cell)
        if not level.is_integer() or abs(level) > 1e6:
            raise BadRow(f"the label {cell!r} is not a whole number of up to a million")
        return level
