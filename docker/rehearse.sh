#!/usr/bin/env bash
# Usage: docker/rehearse.sh cpu|gpu FOLDER, as root, with debootstrap, buildah and micromamba.
# Builds the Dockerfile where there is no container engine or registry. A debootstrap root stands
# in for both base images, and everything is kept in FOLDER. The result is localhost/trainer:TARGET.
set -euo pipefail
target=$1
folder=$(realpath -m "$2")
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot TMPDIR=$folder/tmp
mkdir -p "$TMPDIR"
buildah() { command buildah --root "$folder/storage" --runroot "$folder/run" "$@"; }

if ! buildah inspect --type image localhost/base > /dev/null 2>&1; then
  [ -d "$folder/base" ] || debootstrap --variant=minbase bookworm "$folder/base"
  base=$(buildah from scratch)
  buildah add --quiet "$base" "$folder/base" /
  buildah add --quiet "$base" "$(command -v micromamba)" /usr/bin/micromamba
  # Downloads trust what this machine trusts, and reach the model hub as it does.
  buildah add --quiet "$base" /etc/ssl/certs/ca-certificates.crt /etc/host-ca.crt
  for name in PIP_CERT SSL_CERT_FILE CURL_CA_BUNDLE MAMBA_SSL_VERIFY; do
    buildah config --env "$name=/etc/host-ca.crt" "$base"
  done
  for name in "${!HF_HUB_@}"; do buildah config --env "$name=${!name}" "$base"; done
  buildah commit --quiet --rm "$base" localhost/base
fi

buildah build --layers --pull-never --target "$target" --tag "localhost/trainer:$target" \
  --build-arg BASE=localhost/base --build-arg MICROMAMBA=localhost/base .
