# shellcheck shell=bash
# Installs packages once, from conda-forge or apt. Sourced by bazelw and the other scripts.

say() { echo "coppice: $*" >&2; }

conda_client() {
  type -P micromamba || type -P mamba || type -P conda
}

# Prints "conda" or "apt".
setup_route() {
  case "${COPPICE_SETUP:-}" in
    conda | apt) echo "$COPPICE_SETUP" ;;
    "") if conda_client >/dev/null; then echo conda; else echo apt; fi ;;
    *)
      say "COPPICE_SETUP is '$COPPICE_SETUP'; set it to conda or apt, or unset it"
      return 2
      ;;
  esac
}

# conda_environment NAME PACKAGE...: prints the folder that holds exactly these packages.
conda_environment() {
  local name=$1 cache prefix client
  shift
  cache=${COPPICE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/coppice}
  prefix=$cache/$name-$(echo "$*" | cksum | cut -d' ' -f1)
  if [[ ! -e $prefix/.complete ]]; then
    if ! client=$(conda_client); then
      say "$name comes from conda-forge: put micromamba, mamba or conda on the PATH"
      return 1
    fi
    mkdir -p "$cache" || return 1
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit 0
      say "installing from conda-forge into $prefix (once): $*"
      rm -rf "$prefix"
      "$client" create --quiet --yes --prefix "$prefix" --override-channels \
        --channel conda-forge "$@" >&2 && touch "$prefix/.complete"
    ) 9>"$cache/install.lock" || {
      say "the installation failed (see above); run the same command to try again"
      return 1
    }
  fi
  echo "$prefix"
}

# Prints the path of a Python with the programs that Coppice is held against.
peer_python() {
  local prefix from_pypi=(onnx==1.24.0 onnxruntime==1.32.0 torch-pruning==1.6.1)
  prefix=$(conda_environment peer pytorch-cpu=2.13 torchvision safetensors pip python=3.12) &&
    "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore "${from_pypi[@]}" >&2 &&
    echo "$prefix/bin/python"
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
  local package missing=() as_root=()
  if ! type -P apt-get >/dev/null; then
    say "found neither micromamba, mamba, conda nor apt-get; install one of them and try again"
    return 1
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "installing with ${as_root[*]:+sudo }apt-get (once): ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2
}

# Installs Open MPI unless there is one, and sets COPPICE_MPI if it is not on the PATH. A cluster's
# own comes first: it knows the network, and its mpirun will start the job.
provide_mpi() {
  if [[ ${COPPICE_MPI:-} ]] || mpicc --showme:incdirs &>/dev/null; then return; fi
  if [[ $(setup_route) == apt ]]; then
    apt_install libopenmpi-dev openmpi-bin
  else
    COPPICE_MPI=$(conda_environment mpi openmpi=4.1) || return 1
    export COPPICE_MPI
    say "start this build's jobs with $COPPICE_MPI/bin/mpirun"
  fi
}
