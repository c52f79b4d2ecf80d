#!/bin/sh
# Put the demo's model in the user's hub cache, so that the demo needs no network.
set -eu
python - <<'PYTHON'
from trainer import demo
from trainer.models import hub

hub.folder(demo.MODEL, weights=True)
PYTHON
