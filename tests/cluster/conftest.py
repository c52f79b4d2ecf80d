"""Jobs rehearsed in Linux namespaces."""

import pytest

from tests.cluster import pods
from tests.cluster.support import container


@pytest.fixture
def script_job(network, render_job, tmp_path):
    """A job whose ranks run a short script in place of the trainer."""

    def make(script, flags, secrets=None):
        manifest = render_job(flags)
        words = container(manifest, "Launcher")["args"]
        words[words.index("-m") :] = ["-c", script]
        return pods.Job(network, tmp_path, manifest, secrets)

    return make
