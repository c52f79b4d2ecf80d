"""Ranks forked from a process that has already imported TensorFlow, which makes a start cheap.

They are ordinary Horovod ranks that meet over Gloo, with this process in horovodrun's place.
"""

import multiprocessing
import os
import threading

from horovod.runner.common.util import hosts
from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

from trainer.cli.main import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["trainer.distributed.horovod_ranks", "trainer.training.run", "trainer.storage.s3", "pytest"]
)


class Forked:
    """A job in the background. Leaving the block kills whatever is left of it."""

    def __init__(self, log, *arguments, ranks):
        self._log = log
        log.write_text("")
        slots = hosts.get_host_assignments(hosts.parse_hosts(f"localhost:{ranks}"), ranks)
        self._rendezvous = RendezvousHTTPServer(("127.0.0.1", 0), RendezvousHandler, False)
        self._rendezvous.init(slots)
        threading.Thread(target=self._rendezvous.serve_forever, args=(0.05,), daemon=True).start()
        shared = dict(
            os.environ,
            HOROVOD_CONTROLLER="gloo",
            HOROVOD_CPU_OPERATIONS="gloo",
            HOROVOD_GLOO_IFACE="lo",
            HOROVOD_GLOO_RENDEZVOUS_ADDR="127.0.0.1",
            HOROVOD_GLOO_RENDEZVOUS_PORT=str(self._rendezvous.server_address[1]),
        )
        self.ranks = []
        for slot in slots:
            own = {f"HOROVOD_{name.upper()}": str(value) for name, value in vars(slot).items()}
            work = (shared | own, log, [str(word) for word in arguments])
            self.ranks.append(_FORKS.Process(target=_run_rank, args=work))
            self.ranks[-1].start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for rank in self.ranks:
            rank.kill()
            rank.join()
        self._rendezvous.shutdown()
        self._rendezvous.server_close()

    @property
    def said(self):
        return self._log.read_text()

    def is_running(self):
        return all(rank.is_alive() for rank in self.ranks)

    def wait(self, seconds):
        """Each rank's exit status, or None for one that is still there after `seconds`."""
        for rank in self.ranks:
            rank.join(seconds)
        return [rank.exitcode for rank in self.ranks]


def _run_rank(environment, log, arguments):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as sink:
        os.dup2(sink.fileno(), 1)
        os.dup2(sink.fileno(), 2)
    main(arguments)
