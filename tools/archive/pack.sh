#!/usr/bin/env bash
# pack.sh ARCHIVE PROGRAM FILE...: the action of //:archive. A FILE is a recipe, a part of the sample
# data, a page to read, or a header of a library that is compiled in and so needs its licence.
set -euo pipefail
umask 022

# shellcheck source=tools/archive/licences.sh
source "$(dirname "${BASH_SOURCE[0]}")/licences.sh"

archive=$1 program=$2
shift 2
name=$(basename "$archive" .tar.gz)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/$name
mkdir -p "$root"/{bin,lib,licenses}

refuse() {
  echo "//:archive: $*" >&2
  exit 1
}

list_licence() { copy_licence "$1" "$root/licenses" >>"$scratch/packages"; }

version=$("$program" --version | sed -n '1s/^Coppice //p')
[[ $name == "coppice-$version-"* ]] ||
  refuse "the program's version is $version. Give VERSION in BUILD that of apps/api/version.h."
install "$program" "$root/bin/coppice"

ldd "$program" >"$scratch/libraries"
while read -r library arrow path _; do
  [[ $arrow == '=>' ]] || continue
  case $library in
    libmpi*) refuse "an MPI build needs its own cluster's MPI. Leave --config=mpi out." ;;
    # These belong with the host's loader and the host's driver.
    libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so*) ;;
    libcu* | libnccl* | libnv*) ;;
    *)
      install "$path" "$root/lib/$library"
      list_licence "$path"
      ;;
  esac
done <"$scratch/libraries"

for file in "$@"; do
  case $file in
    apps/recipes/*) install -D -m 644 -t "$root/share/recipes" "$file" ;;
    data/*) install -D -m 644 -t "$root/share/fashion-mnist-sample" "$file" ;;
    external/*) list_licence "$file" ;;
    *) install -D -m 644 "$file" "$root/$file" ;;
  esac
done

# Debian's copyright files, and GCC's exception, only refer to these.
if [[ -d /usr/share/common-licenses ]]; then
  cp -RL /usr/share/common-licenses "$root/licenses/"
fi
{
  echo "lib/ holds unchanged libraries of these packages, and bin/coppice has the headers of others"
  echo "compiled in. Each has a folder here. Its source is with the distribution that is named."
  echo
  sort -u "$scratch/packages"
} >"$root/licenses/README"

tar -C "$scratch" --sort=name --owner=0 --group=0 --numeric-owner --mtime=2000-01-01 -c "$name" |
  gzip -n >"$archive"
