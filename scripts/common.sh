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

# Puts the tools, the environment and the Python package at hand.
activate() {
  export PATH=$build_dir/bin:$env_dir/bin:$env_dir/libexec/llvm:$PATH
  export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
}
