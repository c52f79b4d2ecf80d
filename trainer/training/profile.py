"""`--profile`: a trace of one step on rank 0, for ui.perfetto.dev or chrome://tracing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trainer.machine.quiet import tf
from trainer.training.job import Job
from trainer.training.meter import WARM_UP_STEPS
from trainer.training.recorder import Recorder


@contextmanager
def tracing(job: Job, steps: range, step: int, recorder: Recorder) -> Iterator[Any]:
    """Yields where to put the trace for the first step after the warm-up, and otherwise None."""
    chosen = steps[min(WARM_UP_STEPS, len(steps) - 1)]
    if not job.settings.run.profile or step != chosen or job.ranks.rank:
        yield None
        return
    from tensorflow.python.client.timeline import Timeline

    trace = tf.compat.v1.RunMetadata()
    yield trace
    recorder.write(
        "profile.json", Timeline(trace.step_stats).generate_chrome_trace_format().encode()
    )
