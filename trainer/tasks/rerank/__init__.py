"""`--task rerank`: a cross-encoder, which reads a query with a passage and scores the pair."""

from __future__ import annotations

from trainer.tasks.retrieval import PassageOptions, check_corpus
from trainer.tasks.spec import TaskSpec

HEAD = "cls"  # the only one that sentence-transformers can load

SPEC = TaskSpec(
    task="trainer.tasks.rerank.task:Rerank",
    schema="trainer.tasks.rerank.schema:Judgements",
    metrics=("ndcg_at_10", "mrr_at_10", "loss"),
    lower_is_better=("loss",),
    heads=(HEAD,),
    options=PassageOptions,
    check=check_corpus,
    same_head=("regress",),
    recognise="trainer.tasks.rerank.published:recognise",
)
