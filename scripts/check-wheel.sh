#!/usr/bin/env bash
# Usage: check-wheel.sh [REQUIREMENT]
# Install the trainer as a user does, into a new environment outside the checkout, and use it there.
# By default that is a wheel built from this tree, with the locked versions, so that Horovod's cached
# build fits. A REQUIREMENT, such as a git URL, gets the newest versions that setup.py allows.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# pip would compile all of TensorFlow; Python compiles only what is imported, if it may keep that.
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
install=(pip install --quiet --disable-pip-version-check --no-compile)
"${BASE_PYTHON:-python3}" -m venv environment
export PATH=$work/environment/bin:$PATH

if [ $# -eq 0 ]; then
  mkdir source # A copy, so that nothing left by an earlier build can slip in.
  cp -r "$checkout"/{LICENSE,README.md,pyproject.toml,setup.py,trainer} source
  "$checkout/.venv/bin/python" -m build --quiet --outdir dist source
  "${install[@]}" --constraint "$checkout/requirements.lock" dist/*.whl
  # Every file is installed: the demo's rows and the report's templates too.
  diff -r -x __pycache__ source/trainer environment/lib/python*/site-packages/trainer
else
  "${install[@]}" "$1"
fi
test -f environment/lib/python*/site-packages/trainer-*.dist-info/licenses/LICENSE

environment/bin/trainer --version # By its path, in case another is on PATH.
trainer install-horovod
environment/bin/horovodrun -np 2 python -m trainer --max-steps 10 --device cpu --kernels fused
grep -q '"world_size": 2' runs/demo/summary.json
grep -q '<svg' runs/demo/report.html
trainer submit --gpus-per-worker 4 --workers 2 --dry-run > job.yaml
grep -q '^kind: MPIJob' job.yaml
echo "The installed trainer works on $(python --version)."
