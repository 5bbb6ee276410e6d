# shellcheck shell=bash
# Where things are, for the scripts beside this file, which source it.
#
#   ATLAS_ENV        an environment to use as it is, in place of .env
#   ATLAS_BUILD_DIR  the build tree, in place of build

set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
env_dir=$(readlink -m "${ATLAS_ENV:-$root/.env}")
build_dir=$(readlink -m "${ATLAS_BUILD_DIR:-$root/build}")

say() { echo "atlas: $*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# Holds an exclusive lock on a directory until the script exits.
lock() {
  exec 9<"$1"
  flock --nonblock 9 || { say "waiting for another process that uses $1" && flock 9; }
}

# install_environment FILE DIR: makes DIR the conda environment that FILE lists.
install_environment() {
  local file=$1 prefix=$2 record=$2/environment.yml action=update manager log
  cmp --silent "$file" "$record" && return
  manager=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "set-up needs micromamba, mamba or conda on PATH
  note: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"

  say "installing ${file#"$root"/} into $prefix"
  # A set-up that was interrupted leaves no record, and starts again.
  if [[ ! -f $record ]]; then
    action=create
    rm -rf "$prefix"
  fi
  log=$(CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$manager" env $action --prefix "$prefix" --file "$file" 2>&1) ||
    die "$manager could not install $file:"$'\n'"$log"
  cp "$file" "$record"
}

# Puts the tools, the environment and the Python package at hand.
activate() {
  export PATH=$build_dir/bin:$env_dir/bin:$env_dir/libexec/llvm:$PATH
  export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
}
