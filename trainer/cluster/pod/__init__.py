"""What runs inside a job's pods, and what the manifest and the image must agree on.

Manifests that users have stored call `python -m trainer.cluster.pod ROLE`, so the roles keep their
names and arguments.
"""

ENTRY = ("python", "-m", "trainer.cluster.pod")
USER_ID = 1000
HOME = "/home/trainer"
KEY_FOLDER = f"{HOME}/.ssh"
KEY = f"{KEY_FOLDER}/id_rsa"  # The operator's name for the job's key, whatever its type.
HOSTFILE = "/etc/mpi/hostfile"
DISCOVERY_SCRIPT = "/etc/mpi/discover_hosts.sh"
SSH_PORT = 2222
SHARED_MEMORY = "/dev/shm"
SILENCE_SECONDS = 60  # A worker that does not answer for this long is lost.
SAVE_SECONDS = 280  # What ranks get for a last checkpoint. They seldom need it all.
GRACE_SECONDS = SAVE_SECONDS + 20
