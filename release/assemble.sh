#!/usr/bin/env bash
# Adds the rest of a release to a directory of archives: the chart, install.yaml, a krew manifest
# and checksums.
#
#   assemble.sh DIRECTORY IMAGE URL
#
# IMAGE is REPOSITORY[:TAG][@DIGEST], and its tag defaults to the version. URL is where the
# directory will be served, so that krew can find the archives.
set -euo pipefail

die() {
  echo "assemble.sh: $*" >&2
  exit 1
}

(($# == 3)) || die "usage: assemble.sh DIRECTORY IMAGE URL"
root=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version: //p' "$root/manifests/chart/Chart.yaml")

# A colon before the last slash starts a registry's port, and one after it starts the tag.
reference='^(([a-z0-9.-]+(:[0-9]+)?/)?[a-z0-9._/-]+)(:([A-Za-z0-9_.-]+))?(@(sha256:[0-9a-f]{64}))?$'
[[ $2 =~ $reference ]] || die "'$2' is not REPOSITORY[:TAG][@DIGEST] with a repository in lower case"
repository=${BASH_REMATCH[1]} tag=${BASH_REMATCH[5]:-$version} digest=${BASH_REMATCH[7]}
[[ $3 =~ ^[a-z]+://[^[:space:]\"\\]+$ ]] || die "'$3' is not a URL"
url=${3%/}

helm=$("$root/tests/testbed/tool.sh" helm)
kubectl=$("$root/tests/testbed/tool.sh" kubectl)
cd "$1"
archives=(loopguard_"$version"_*.tar.gz)
[[ -f ${archives[0]} ]] || die "$1 has no archive of version $version: run archive.sh first"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
cp -R "$root"/{certs,manifests,kustomization.yaml} "$work/source"

sha256() {
  if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi
}

package_chart() {
  local chart=$work/source/manifests/chart suffix=${digest:+@$digest}
  sed "/^image:/,/^[a-z]/ {
    /# No image is published/d
    s|^  repository: .*|  repository: \"$repository\"|
  }" "$root/manifests/chart/values.yaml" >"$chart/values.yaml"
  echo "annotations: {imageSuffix: \"${suffix:-:$tag}\"}" >>"$chart/Chart.yaml"
  "$helm" package "$chart" >/dev/null
}

render_install() {
  cat >"$work/kustomization.yaml" <<EOF
resources: [source]
images: [{name: loopguard, newName: "$repository", newTag: "$tag", digest: "$digest"}]
EOF
  "$kubectl" kustomize "$work"
}

describe_plugin() {
  local archive sum os arch
  cat <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: loopguard
spec:
  version: v$version
  shortDescription: Find controllers that overwrite each other
  description: |
    Names the controllers that undo each other's writes, and the field that they
    fight over, from a watch or an audit log. It also reads and steers the
    loopguard admission webhook, which can stop such a fight.
  platforms:
EOF
  for archive in "${archives[@]}"; do
    IFS=_ read -r _ _ os arch <<<"${archive%.tar.gz}"
    sum=$(sha256 "$archive")
    cat <<EOF
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: "$url/$archive"
      sha256: "${sum%% *}"
      bin: loopguard
EOF
  done
}

package_chart
render_install >install.yaml
describe_plugin >loopguard.yaml
sha256 "${archives[@]}" "loopguard-$version.tgz" install.yaml loopguard.yaml >SHA256SUMS
