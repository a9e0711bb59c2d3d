#!/usr/bin/env bash
# Runs prepare, encode, score or segment as a Slurm array. Each task does its share, and the last to end merges them.
#   sbatch launch/slurm-array.sh prepare CORPUS SHARDS [OPTION ...]
#   sbatch --gres=gpu:1 launch/slurm-array.sh encode SHARDS --codec NAME [OPTION ...]
#
# Edit these, or give them to sbatch.
#SBATCH --job-name=tts-ds-array
#SBATCH --array=0-15
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --output=%x-%A-%a.log
#SBATCH --open-mode=append
#SBATCH --requeue
set -euo pipefail

# Edit these, or set them in the environment.
PYTHON=${PYTHON:-python}                # of the environment, or the image, that holds tts-ds
CONTAINER=${CONTAINER:-}                # empty, apptainer or pyxis
IMAGE=${IMAGE:-}
MOUNTS=${MOUNTS:-$PWD:$PWD}             # OUTSIDE:INSIDE,... for the container

cores=${SLURM_CPUS_PER_TASK:-1}
case ${1:-} in
  prepare) command=(prepare --workers "$cores") gpu_options=() ;;
  encode | score | segment) command=("$1") gpu_options=(--nv) ;;
  *) echo "error: The command is ${1:-missing}. Choose prepare, encode, score or segment." >&2 && exit 2 ;;
esac
shift

# Slurm runs a copy of this file, so it stands alone.
srun_options=() inside=()
case $CONTAINER in
  "") ;;
  apptainer) inside=(apptainer exec "${gpu_options[@]}" --bind "$MOUNTS" --pwd "$PWD" "${IMAGE:?Set it to a .sif file.}") ;;
  pyxis) srun_options=(--container-image="${IMAGE:?Set it to a .sqsh file.}" --container-mounts="$MOUNTS" --container-workdir="$PWD") ;;
  *) echo "error: CONTAINER is $CONTAINER. Leave it empty, or choose apptainer or pyxis." >&2 && exit 2 ;;
esac

exec srun --cpus-per-task="$cores" "${srun_options[@]}" "${inside[@]}" "$PYTHON" -m tts_ds "${command[@]}" "$@"
