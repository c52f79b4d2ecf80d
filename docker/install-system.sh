#!/bin/sh
# What a pod needs from Debian. Open MPI must stay at version 4: the MPI operator configures it
# through settings that version 5 no longer reads.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
  ca-certificates openmpi-bin openssh-client openssh-server python3 python3-venv
rm -rf /var/lib/apt/lists/*
rm -f /etc/ssh/ssh_host_* # An image must hold no private key. Workers use their job's.
