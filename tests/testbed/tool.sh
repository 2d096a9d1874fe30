#!/usr/bin/env bash
# Prints the path of each pinned program, and fetches it first if need be.
#
#   tool.sh NAME[=VERSION]...
#
# A program comes from the first of these that has it:
#
#   1. $KUBEBUILDER_ASSETS, in whatever version is there, unless a VERSION is given
#   2. $PATH, if it is the pinned version
#   3. the cache: $TESTBED_CACHE, or ~/.cache/loopguard
#   4. conda-forge, through $TESTBED_CONDA, or micromamba, mamba or conda, if it has a build
#   5. its project's own release, checked against the SHA-256 published beside it
#
# conda-forge has no promtool. So Prometheus may be of any version, and in place of 4 it is
# unpacked from the distribution's packages where there is apt-get.
#
# An empty TESTBED_CONDA skips 4. TESTBED_MIRROR stands in for "https:/" in the URLs of 5.
set -euo pipefail

cache=${TESTBED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/loopguard}
os=$(uname -s | tr '[:upper:]' '[:lower:]')
case $(uname -m) in
  aarch64 | arm64) arch=arm64 ;;
  x86_64) arch=amd64 ;;
  *) arch=$(uname -m) ;;
esac
# On anything but amd64, etcd 3.4 will not even print its version without this.
export ETCD_UNSUPPORTED_ARCH=$arch

die() {
  echo "tool.sh: $*" >&2
  exit 1
}

# Describes $name: its version unless one was asked for, its conda-forge package, the arguments
# that print its version, its release, that release's checksums, its place in an archive, whether
# it comes from Debian's packages, whether it can be fetched for Linux alone, and its directory in
# the conda package.
describe() {
  ask=(--version) package=$name url='' sums='' member='' debian='' linux_only='' bin=bin
  case $name in
    kube-apiserver | kube-controller-manager | kube-scheduler | kube-proxy | kubelet | kubectl)
      : "${version:=1.34.3}"
      package=kubernetes-server linux_only=yes
      [[ $name != kubectl ]] || package=kubernetes-client linux_only='' ask=(version --client)
      url=dl.k8s.io/release/v$version/bin/$os/$arch/$name
      sums=$url.sha256
      ;;
    etcd)
      : "${version:=3.4.16}"
      linux_only=yes
      url=github.com/etcd-io/etcd/releases/download/v$version/etcd-v$version-$os-$arch.tar.gz
      sums=${url%/*}/SHA256SUMS member=etcd-v$version-$os-$arch/etcd
      ;;
    helm)
      : "${version:=4.2.0}"
      package=kubernetes-helm ask=(version --short)
      url=get.helm.sh/helm-v$version-$os-$arch.tar.gz
      sums=$url.sha256sum member=$os-$arch/helm
      ;;
    kustomize)
      : "${version:=5.8.1}"
      ask=(version)
      url=github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v$version
      sums=$url/checksums.txt member=kustomize
      url+=/kustomize_v${version}_${os}_$arch.tar.gz
      ;;
    opa)
      : "${version:=1.17.0}"
      ask=(version)
      url=github.com/open-policy-agent/opa/releases/download/v$version/opa_${os}_${arch}_static
      sums=$url.sha256
      ;;
    prometheus | promtool)
      : "${version:=2.42.0}"
      debian=yes member=prometheus-$version.$os-$arch
      url=github.com/prometheus/prometheus/releases/download/v$version/$member.tar.gz
      sums=${url%/*}/sha256sums.txt member+=/$name
      ;;
    actionlint)
      : "${version:=1.7.12}"
      url=github.com/rhysd/actionlint/releases/download/v$version/actionlint_$version
      sums=${url}_checksums.txt member=actionlint
      url+=_${os}_$arch.tar.gz
      ;;
    tofu)
      : "${version:=1.11.5}"
      package=opentofu
      ;;
    go)
      : "${version:=1.26.3}"
      package=go-nocgo ask=(version)
      ;;
    faketime)
      : "${version:=0.9.8}"
      package=libfaketime
      ;;
    traefik)
      : "${version:=3.7.1}"
      ask=(version)
      ;;
    postgres)
      : "${version:=18.6}"
      package=postgresql
      ;;
    ldd)
      # It comes with the rest of CentOS 7's C library.
      : "${version:=2.17}"
      package=sysroot_linux-$(uname -m | sed s/x86_64/64/) linux_only=yes
      bin=$(uname -m)-conda-linux-gnu/sysroot/usr/bin
      ;;
    biome) : "${version:=2.4.10}" ;;
    shellcheck) : "${version:=0.11.0}" ;;
    cargo-deny) : "${version:=0.19.0}" ;;
    *) die "no version of $name is pinned" ;;
  esac
}

# Whether the first version number that the program at $1 prints is the one wanted.
is_wanted_version() {
  [[ -f $1 && -x $1 && $("$1" "${ask[@]}" 2>&1) =~ [0-9]+\.[0-9]+(\.[0-9]+)? ]] &&
    [[ -n $debian || ${BASH_REMATCH[0]} == "$version" ]]
}

print_if_present() {
  local dirs dir
  IFS=: read -ra dirs <<<"${KUBEBUILDER_ASSETS:-}:$PATH:$prefix/$bin"
  for dir in "${dirs[@]}"; do
    if [[ -n $dir ]] && is_wanted_version "$dir/$name"; then
      echo "$dir/$name"
      return
    fi
  done
  return 1
}

conda_client() {
  if [[ -n ${TESTBED_CONDA+set} ]]; then
    echo "$TESTBED_CONDA"
  else
    command -v micromamba || command -v mamba || command -v conda || true
  fi
}

from_conda() {
  # Some of this package's programs have come from its release, so the rest do too.
  [[ ! -e $prefix/from-release ]] || return 1
  echo "Fetching $package $version from conda-forge into $prefix" >&2
  rm -rf "$prefix"
  "$1" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "$package=$version" >&2 && return
  echo "$1 could not install $package $version for $os/$arch" >&2
  return 1
}

# Needs no root: the package lists go to a directory of our own, and nothing is installed.
from_apt() {
  echo "Unpacking the distribution's $name into $prefix" >&2
  local apt=(apt-get -qq -o "Dir::State::Lists=$work" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  cd "$work"
  "${apt[@]}" update >&2 || die "apt-get could not fetch its package lists"
  # Older releases have promtool in the prometheus package.
  "${apt[@]}" download "$name" &>/dev/null || "${apt[@]}" download prometheus >&2 ||
    die "apt-get has no $name; set TESTBED_CONDA='' to use its own release"
  dpkg-deb --extract ./*.deb .
  keep "usr/bin/$name"
}

keep() {
  chmod +x "$1"
  mkdir -p "$prefix/bin"
  mv "$1" "$prefix/bin/$name"
}

download() {
  local from=${TESTBED_MIRROR:-https:/}/$1
  curl --fail --silent --show-error --location --retry 2 --output "$2" "$from" ||
    die "could not download $from"
}

sha256() {
  if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d ' ' -f 1
}

from_release() {
  [[ -n $url ]] ||
    die "$name has no release with a checksum: put version $version on PATH, or install micromamba"
  echo "Fetching $name $version from ${url%%/*} into $prefix" >&2
  local file=${url##*/} sum listed published='' actual
  download "$sums" "$work/sums"
  download "$url" "$work/$file"

  # Either one bare checksum, or lines of sha256sum's output.
  while read -r sum listed || [[ -n $sum ]]; do
    listed=${listed#\*}
    if [[ -n $sum && (-z $listed || ${listed##*/} == "$file") ]]; then published=$sum; fi
  done <"$work/sums"
  [[ -n $published ]] || die "$sums has no checksum for $file"
  actual=$(sha256 <"$work/$file")
  [[ $actual == "$published" ]] || die "$file has checksum $actual, but $published was published"

  [[ -z $member ]] || tar -xzf "$work/$file" -C "$work" "$member"
  keep "$work/${member:-$file}"
  touch "$prefix/from-release"
}

explain_other_systems() {
  die "$name $version can be fetched for Linux only, and this is $os. Do one of these:
  - Run make in a Linux container: docker run --rm -it -v \"\$PWD:/src\" -w /src rust:1.95 make demo
  - Build etcd, kube-apiserver and kube-controller-manager from their sources, and name their
    directory in KUBEBUILDER_ASSETS. That is enough for make demo.
cargo install, and every loopguard command, need none of these programs."
}

provide() (
  name=${1%%=*} version=''
  if [[ $1 == *=* ]]; then
    version=${1#*=}
  elif [[ -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$name ]]; then
    echo "$KUBEBUILDER_ASSETS/$name"
    return
  fi
  describe
  prefix=$cache/$package-$version
  print_if_present && return
  [[ -z $linux_only || $os == linux ]] || explain_other_systems

  # Tests run side by side, and the first to get here fetches for all.
  mkdir -p "$cache"
  exec 9>"$cache/lock"
  if command -v flock >/dev/null; then flock 9; fi
  print_if_present && return

  client=$(conda_client)
  work=$(mktemp -d "$cache/download.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  if [[ -n $debian && -n ${TESTBED_CONDA-unset} ]] && command -v apt-get >/dev/null; then
    from_apt
  elif [[ -n $debian || -z $client ]] || ! from_conda "$client"; then
    from_release
  fi
  print_if_present || die "$prefix/$bin/$name does not run here, or is not version $version"
)

(($#)) || die "usage: tool.sh NAME[=VERSION]..."
for wanted; do provide "$wanted"; done
