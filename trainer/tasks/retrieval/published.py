"""A sentence-transformers model is a retrieval model as it is."""

from __future__ import annotations

from trainer.models.embedding import Recipe
from trainer.tasks.published import Published, PublishedHead
from trainer.tasks.retrieval import HEAD


def recognise(model: Published) -> PublishedHead | None:
    if (recipe := model.recipe) is None:
        return None
    details = {Recipe.KEY: recipe.to_json(), "dimensions": [recipe.width(model.config)]}
    return PublishedHead(
        HEAD, details=details, max_length=recipe.max_length, has_output_layer=False
    )
