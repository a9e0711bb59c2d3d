#!/usr/bin/env bash
# Trains under Slurm. Shortly before the time limit the run saves, and the job requeues itself.
# After a crash it starts again, without the node if the failure points to one.
#   sbatch launch/slurm-train.sh RECIPE data.path=SHARDS run.dir=RUN [KEY=VALUE ...]
#
# Edit these, or give them to sbatch. Ask for one task for each GPU.
#SBATCH --job-name=tts-ds
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
# The warning must leave the seconds for an update and a save.
#SBATCH --signal=B:USR1@300
#SBATCH --output=tts-ds-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
set -euo pipefail

# Edit these, or set them in the environment.
MAX_RESTARTS=${MAX_RESTARTS:-3}         # after crashes with no new checkpoint between them
RESTART_SECONDS=${RESTART_SECONDS:-10}  # the wait before each
STRAGGLER_SECONDS=${STRAGGLER_SECONDS:-120}  # once a rank has ended, the rest are killed after this long
PYTHON=${PYTHON:-python}                # of the environment, or the image, that holds tts-ds
CONTAINER=${CONTAINER:-}                # empty, apptainer or pyxis
IMAGE=${IMAGE:-}
MOUNTS=${MOUNTS:-$PWD:$PWD}             # OUTSIDE:INSIDE,... for the container

# Slurm runs a copy of this file, so it stands alone.
srun_options=() inside=()
case $CONTAINER in
  "") ;;
  apptainer) inside=(apptainer exec --nv --bind "$MOUNTS" --pwd "$PWD" "${IMAGE:?Set it to a .sif file.}") ;;
  pyxis) srun_options=(--container-image="${IMAGE:?Set it to a .sqsh file.}" --container-mounts="$MOUNTS" --container-workdir="$PWD") ;;
  *) echo "error: CONTAINER is $CONTAINER. Leave it empty, or choose apptainer or pyxis." >&2 && exit 2 ;;
esac
# --gpus-per-task would hide a node's other GPUs from each task, and NCCL must see them to use NVLink.
[[ -z ${SLURM_GPUS_PER_TASK:-} ]] || srun_options+=(--gpu-bind=none)

# A rank in a container has no scontrol to ask for this.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
MASTER_ADDR=${MASTER_ADDR:-$(scontrol show node "$first_node" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')}
export MASTER_ADDR

step='' warned='' ended=''
# srun passes the signal on to every rank.
trap 'warned=yes; [[ -z $step ]] || kill -USR1 "$step" 2> /dev/null || true' USR1
# Slurm is ending the job. After a pre-emption it requeues the job itself, and after scancel nobody should.
trap 'ended=yes' TERM

train() {
  srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait="$STRAGGLER_SECONDS" \
    "${srun_options[@]}" "${inside[@]}" "$PYTHON" -m tts_ds.train "$@" &
  step=$!
  # A signal interrupts `wait`.
  while kill -0 "$step" 2> /dev/null; do
    wait "$step" || true
  done
  status=0
  wait "$step" || status=$?
  step=
}

job_field() {
  squeue --noheader --jobs="$SLURM_JOB_ID" --format="$1"
}

# With an argument, the job goes on without those nodes.
requeue() {
  # scontrol would bring back even a job that has just been cancelled.
  if [[ $(job_field %T) == RUNNING ]]; then
    echo "launch: requeueing job $SLURM_JOB_ID${1:+ without $1}."
    # Slurm changes the nodes only of a job that waits, and by then it is ending this script.
    trap '' TERM
    scontrol requeue "$SLURM_JOB_ID"
    [[ -z ${1:-} ]] || scontrol update JobId="$SLURM_JOB_ID" ExcNodeList="$1"
  fi
  exit 75
}

noted() {
  find "$notes" -name "$1 *" -printf '%f\n' | cut -d ' ' -f 2 | sort
}

# The node that more nodes blame than any other, or else the only one on which no rank came to the rendezvous.
culprit() {
  local absent
  absent=$(comm -23 <(scontrol show hostnames "$SLURM_JOB_NODELIST" | sort) <(noted arrived))
  if [[ $(noted suspect) ]]; then
    noted suspect | uniq -c | sort -rn | awk 'NR == 1 { most = $1; node = $2 } NR == 2 && $1 == most { node = "" } END { print node }'
  elif [[ $(noted arrived) && $absent != *$'\n'* ]]; then
    echo "$absent"
  fi
}

# The working nodes that the job could have in the place of this one: with the same GPUs, and features if it asks for any.
nodes_like() {
  local kind=%G among=()
  [[ $(job_field %f) == '(null)' ]] || kind+=/%f
  [[ -z ${SLURM_JOB_RESERVATION:-} ]] ||
    among=(--nodes="$(scontrol show reservation "$SLURM_JOB_RESERVATION" | sed -n 's/^ *Nodes=\([^ ]*\).*/\1/p')")
  sinfo --noheader --Node --partition="$SLURM_JOB_PARTITION" "${among[@]}" --format="%N %t $kind" |
    awk -v node="$1" -v reserved="${#among[@]}" '
      $2 ~ /^(idle|alloc|mix|comp|plnd)[-+~#]?$/ || (reserved && $2 == "resv") { usable[$1] = $3 }
      $1 == node { wanted = $3 }
      END { for (name in usable) if (usable[name] == wanted) print name }'
}

# Requeues without a node, if the partition can spare it. Nodes that were left out earlier make room, oldest first.
leave() {
  local left=() all usable partition
  # A node that the job asked for by name stays.
  job_field %n | xargs -r scontrol show hostnames | grep -qxF "$1" || mapfile -t left < <(cat "$notes/left" && echo "$1")
  partition=$(nodes_like "$1")
  while ((${#left[@]})); do
    all=$(cat "$notes/excluded"; printf '%s\n' "${left[@]}")
    usable=$(grep -cvxF "$all" <<< "$partition" || true)
    if ((usable >= SLURM_JOB_NUM_NODES)); then
      printf '%s\n' "${left[@]}" > "$notes/left"
      requeue "$(paste -sd , <<< "$all")"
    fi
    left=("${left[@]:1}")
  done
  echo "launch: the failure points to $1, but the partition has no node to take its place."
}

finish() {
  rm -rf "$notes"
  exit "$1"
}

# What must outlast a requeue, and what the ranks note for this script: see tts_ds/distributed/launch_notes.py.
notes=$PWD/.tts-ds-$SLURM_JOB_ID
export TTS_DS_LAUNCH_NOTES=$notes
if [[ ! -d $notes ]]; then
  mkdir "$notes"
  job_field %x | xargs -r scontrol show hostnames > "$notes/excluded"
  touch "$notes/left"
  echo 0 0 > "$notes/restarts"
fi
read -r restarts saves < "$notes/restarts"

while [[ ! $warned && ! $ended ]]; do
  rm -f "$notes"/{arrived,suspect}\ *
  train "$@"
  [[ ! $ended ]] || break
  ((status != 75)) || requeue
  node=$(culprit)
  # Finished, a mistake, not learning: none is mended by another try, unless the mistake is one node's GPU.
  [[ ! $status =~ ^(0|2|3)$ || ($status == 2 && $node && $(noted suspect)) ]] || finish "$status"
  if (($(noted saved | wc -l) > saves)); then
    restarts=0 saves=$(noted saved | wc -l)
  fi
  if ! ((restarts < MAX_RESTARTS)); then
    echo "launch: crashed with status $status. Giving up after $restarts restarts (MAX_RESTARTS)."
    finish "$status"
  fi
  echo "launch: crashed with status $status. Restart $((++restarts)) of $MAX_RESTARTS in $RESTART_SECONDS s."
  echo "$restarts $saves" > "$notes/restarts" || true
  # Slurm's warning kills ranks that have only just started, wherever they are.
  [[ -z $node || $warned ]] || ((SLURM_JOB_NUM_NODES == 1)) || leave "$node"
  sleep "$RESTART_SECONDS" || true
done
[[ $ended ]] || requeue
exit 75
