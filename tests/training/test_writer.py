import subprocess
import sys

EXITS_DURING_A_WRITE = """
import sys, threading, time
from trainer.training.writer import BackgroundWriter

writer, begun = BackgroundWriter("logs"), threading.Event()
writer.submit("log", lambda: (begun.set(), time.sleep(0.3), print("whole")))
begun.wait()
writer.submit("log", lambda: print("begun too late"))
sys.exit(1)
"""


def test_a_failing_process_waits_for_the_write_under_way_and_begins_no_other():
    done = subprocess.run([sys.executable, "-c", EXITS_DURING_A_WRITE], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"whole\n", b"")
