"""`--task retrieval`: vectors by which a query finds the passages that answer it."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.errors import UsageError
from trainer.settings import setting
from trainer.tasks.spec import TaskSpec

HEAD = "embedding"
SEARCH_METRICS = ("ndcg_at_10", "mrr_at_10", "recall_at_1", "recall_at_10")
GRADED_METRICS = ("pearson", "spearman")
_READING = ("audit", "evaluate", "mine")  # the other commands that read pairs


@dataclass(frozen=True)
class PassageOptions:
    """Where the passages are, for any task that reads queries with passages."""

    negative_column: tuple[str, ...] = setting(
        (),
        "a column of hard negatives, with a passage or a list of them in a cell; may be repeated",
        metavar="COLUMN",
        commands=_READING,
    )
    corpus: str | None = setting(
        None,
        "a file of passages: more for retrieval to search, or those that the rows name by id",
        metavar="FILE",
        path=True,
        commands=_READING,
    )
    corpus_column: str | None = setting(
        None, "the passages' column in --corpus", metavar="COLUMN", commands=_READING
    )


@dataclass(frozen=True)
class Options(PassageOptions):
    graded: bool | None = setting(
        None,
        "train retrieval on pairs of texts that each have a similarity score",
        commands=_READING,
    )
    pooling: str | None = setting(
        None,
        "how to pool token vectors into an embedding (default: the model's own pooling, or mean)",
        choices=("mean", "cls", "max"),
    )
    query_prompt: str | None = setting(
        None, "a prefix for each query (default: the model's own, if any)", commands=_READING
    )
    passage_prompt: str | None = setting(
        None, "a prefix for each passage (default: the model's own, if any)", commands=_READING
    )
    matryoshka_dim: tuple[int, ...] = setting(
        (),
        "also train the first N dimensions of the embedding to work alone; may be repeated",
        at_least=1,
    )
    similarity_scale: float = setting(
        20.0,
        "the factor that scales cosine similarities in the loss (1 / temperature)",
        above=0,
        below=300,
    )


def check_corpus(options: PassageOptions, head: str) -> None:
    if options.corpus_column and not options.corpus:
        raise UsageError("--corpus-column names a column of --corpus. Add --corpus FILE.")


def check(options: Options, head: str) -> None:
    check_corpus(options, head)
    if options.graded and (options.corpus or options.negative_column):
        flag = "--corpus" if options.corpus else "--negative-column"
        raise UsageError(f"--graded pairs are compared, not searched, so {flag} has no use.")


SPEC = TaskSpec(
    task="trainer.tasks.retrieval.task:Retrieval",
    schema="trainer.tasks.retrieval.schema:Pairs",
    metrics=(*SEARCH_METRICS, *GRADED_METRICS, "loss"),
    lower_is_better=("loss",),
    heads=(HEAD,),
    head_learning_rate=None,
    steps=0,
    options=Options,
    check=check,
    recognise="trainer.tasks.retrieval.published:recognise",
)
