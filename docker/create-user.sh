#!/bin/sh
# The user that pods run as (trainer/cluster/pod/__init__.py). `*` matches no password, where the
# default `!` would lock the account against keys too.
set -eu
useradd --uid 1000 --user-group --create-home --password '*' --shell /bin/sh trainer
