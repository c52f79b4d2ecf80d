#!/usr/bin/env bash
# Install the real servers that the tests start (S3, etcd, Kubernetes) from conda-forge into .tools/.
# Without micromamba, mamba or conda nothing is installed, and the tests that need them skip.
set -euo pipefail
cd "$(dirname "$0")/.."
packages="seaweedfs etcd kubernetes-server kubernetes-client"

[ "$(cat .tools/installed 2>/dev/null)" = "$packages" ] && exit 0
if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "No micromamba, mamba or conda here: the S3 and Kubernetes tests will be skipped." >&2
  exit 0
fi
rm -rf .tools
# shellcheck disable=SC2086
"$conda" create --quiet --yes --prefix "$PWD/.tools" --override-channels --channel conda-forge $packages
echo "$packages" > .tools/installed
