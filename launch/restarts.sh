# shellcheck shell=bash
# Shared by node.sh and hostfile.sh. They set MAX_RESTARTS and RESTART_SECONDS, and define `signal_ranks PID`,
# which fails while the command with that PID has no rank to signal.

stopping=

# Runs a training command, again after each crash. Returns its last status.
run_with_restarts() {
  local restarts=0 status waited saves=0
  if [[ ! $MAX_RESTARTS =~ ^(0|[1-9][0-9]*)$ || ! $RESTART_SECONDS =~ ^(0|[1-9][0-9]*)$ ]]; then
    echo "error: MAX_RESTARTS is $MAX_RESTARTS and RESTART_SECONDS is $RESTART_SECONDS. Give whole numbers." >&2
    return 2
  fi
  if ! command -v "$1" > /dev/null; then
    echo "error: $1 is not on PATH. Activate the environment that holds tts-ds." >&2
    return 2
  fi
  TTS_DS_LAUNCH_NOTES=$(mktemp -d)
  export TTS_DS_LAUNCH_NOTES
  trap 'rm -rf "$TTS_DS_LAUNCH_NOTES"' EXIT
  trap 'stopping=yes' INT TERM HUP USR1 USR2
  while true; do
    status=0
    run_once "$@" || status=$?
    # Finished, a mistake, not learning, paused: none is mended by another try.
    if [[ $status =~ ^(0|2|3|75)$ || $stopping ]]; then
      return "$status"
    fi
    if (($(count_saves) > saves)); then
      restarts=0 saves=$(count_saves)
    fi
    if ((restarts >= MAX_RESTARTS)); then
      echo "launch: crashed with status $status. Giving up after $restarts restarts (MAX_RESTARTS)." >&2
      return "$status"
    fi
    echo "launch: crashed with status $status. Restart $((++restarts)) of $MAX_RESTARTS in $RESTART_SECONDS s." >&2
    for ((waited = 0; waited < RESTART_SECONDS; waited++)); do
      [[ $stopping ]] || sleep 1 || true
    done
    [[ ! $stopping ]] || return "$status"
  done
}

# The trainer notes each update at which it saves.
count_saves() {
  find "$TTS_DS_LAUNCH_NOTES" -name 'saved *' | wc -l
}

run_once() {
  # In a session of its own, so that Ctrl-C reaches this script alone, and no launcher cuts a save short.
  setsid "$@" &
  local pid=$! told=
  while kill -0 "$pid" 2> /dev/null; do
    if [[ $stopping && ! $told ]] && signal_ranks "$pid"; then
      told=yes
    fi
    sleep 0.2 || true
  done
  wait "$pid"
}
