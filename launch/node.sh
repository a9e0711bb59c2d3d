#!/usr/bin/env bash
# Trains on this machine, and restarts after a crash.
#   launch/node.sh RECIPE data.path=SHARDS run.dir=RUN [KEY=VALUE ...]
set -euo pipefail

# Edit these, or set them in the environment.
NPROC=${NPROC:-}                        # ranks; empty: one for each GPU
MAX_RESTARTS=${MAX_RESTARTS:-3}         # after crashes with no new checkpoint between them
RESTART_SECONDS=${RESTART_SECONDS:-10}  # the wait before each

# shellcheck source=launch/restarts.sh
source "$(dirname "$0")/restarts.sh"

signal_ranks() {
  kill -USR1 "$1"
}

run_with_restarts tts-ds train "$@" ${NPROC:+--nproc "$NPROC"}
