#!/bin/sh
# Put the demo's model in the user's hub cache, so that the demo needs no network.
set -eu
python - <<'PYTHON'
from huggingface_hub import snapshot_download

snapshot_download("google/bert_uncased_L-2_H-128_A-2", allow_patterns=["*.json", "*.txt", "*.safetensors"])
PYTHON
