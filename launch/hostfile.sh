#!/usr/bin/env bash
# Trains on the nodes of a hostfile (lines of `NAME slots=GPUS`) under the deepspeed launcher, and restarts after a crash.
# With ssh, on the first node:  launch/hostfile.sh RECIPE data.path=SHARDS run.dir=RUN [KEY=VALUE ...]
# Without, on every node:       NODE_RANK=N launch/hostfile.sh RECIPE ...
set -euo pipefail

# Edit these, or set them in the environment.
HOSTFILE=${HOSTFILE:-hostfile}
NODE_RANK=${NODE_RANK:-}                # this node's index in the hostfile, from 0; empty: start the others by ssh
MASTER_ADDR=${MASTER_ADDR:-}            # empty: the first node's name
MASTER_PORT=${MASTER_PORT:-29500}
MAX_RESTARTS=${MAX_RESTARTS:-3}         # after crashes with no new checkpoint between them
RESTART_SECONDS=${RESTART_SECONDS:-30}  # the wait before each, in which the other nodes' ranks end too
SSH=${SSH:-ssh -o BatchMode=yes}
# The variables that go along to the other nodes.
libraries='(PY)?TORCH|TORCH(INDUCTOR|DYNAMO)|TRITON|CUDA|CUBLAS|CUDNN|DS|NCCL|GLOO|FI|UCX|OMP|MKL|HF|WANDB|AWS|TTS_DS'
FORWARD=${FORWARD:-PATH|LD_LIBRARY_PATH|PYTHON.*|($libraries)_.*}

# shellcheck source=launch/restarts.sh
source "$(dirname "$0")/restarts.sh"

refuse() {
  echo "error: $1" >&2
  exit 2
}

# The launcher dies of SIGUSR1, and after SIGTERM allows a save 30 s. So signal the ranks, its grandchildren.
signal_ranks() {
  local launcher
  launcher=$(pgrep -P "$1" -f deepspeed.launcher.launch) && pkill -USR1 -P "$launcher" -f tts_ds.train
}

# Exports the lines of DeepSpeed's file of variables, which its launcher does not read under --no_ssh.
from_files=()
export_from() {
  local line value number=0
  [[ -f $1 ]] || return 0
  while read -r line || [[ $line ]]; do
    ((++number))
    line=${line%$'\r'}
    line=${line#$'\xef\xbb\xbf'}
    [[ $line && $line != \#* ]] || continue
    [[ $line =~ ^(export +)?([A-Za-z_][A-Za-z0-9_]*)\ *=\ *(.*[^ ])?\ *$ ]] ||
      refuse "Line $number of $1 is not NAME=VALUE. Mend it, and save the file as UTF-8."
    from_files+=("${BASH_REMATCH[2]}")
    value=${BASH_REMATCH[3]}
    [[ $value != \"*\" && $value != \'*\' ]] || value=${value:1:-1}
    export "${from_files[-1]}=$value"
  done < "$1"
}

# Shell code that runs this script as node $1. It travels on ssh's input, where `ps` shows no secret.
code_for_node() {
  local name
  for name in $(compgen -e | grep -Ex "$FORWARD") "${from_files[@]}" \
    HOSTFILE MASTER_ADDR MASTER_PORT MAX_RESTARTS RESTART_SECONDS; do
    printf 'export %s=%q\n' "$name" "${!name}"
  done
  # That node's own files must not overrule these.
  printf 'cd %q && DS_ENV_FILE=/dev/null NODE_RANK=%d exec bash' "$PWD" "$1"
  printf ' %q' "$0" "${@:2}"
  echo ' < /dev/null'
}

start_other_nodes() {
  local host node ssh
  read -ra ssh <<< "$SSH"
  for host in "${hosts[@]:1}"; do
    "${ssh[@]}" "$host" true < /dev/null || refuse "\`$SSH $host\` failed. Mend that, or set NODE_RANK on every node."
  done
  for ((node = 1; node < ${#hosts[@]}; node++)); do
    code_for_node "$node" "$@" | setsid "${ssh[@]}" "${hosts[node]}" bash &
  done
}

variables_file=${DS_ENV_FILE:-.deepspeed_env}
[[ $variables_file == /* ]] || export_from ~/"$variables_file"
export_from "$variables_file"

[[ -r $HOSTFILE ]] || refuse "HOSTFILE is $HOSTFILE, which cannot be read. Write a line \`NAME slots=GPUS\` for each node."
mapfile -t hosts < <(tr -d '\r' < "$HOSTFILE" | awk 'NF && $1 !~ /^#/ { print $1 }')
((${#hosts[@]})) || refuse "$HOSTFILE names no node. Write a line \`NAME slots=GPUS\` for each."
MASTER_ADDR=${MASTER_ADDR:-${hosts[0]}}

if [[ -z $NODE_RANK ]]; then
  start_other_nodes "$@"
elif [[ ! $NODE_RANK =~ ^(0|[1-9][0-9]*)$ ]] || ((NODE_RANK >= ${#hosts[@]})); then
  refuse "NODE_RANK is $NODE_RANK. Number the nodes of $HOSTFILE from 0 to $((${#hosts[@]} - 1))."
fi

status=0
run_with_restarts deepspeed --hostfile "$HOSTFILE" --no_ssh --node_rank "${NODE_RANK:-0}" \
  --master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" --module tts_ds.train "$@" || status=$?
wait || true
exit "$status"
