#!/bin/bash
# Colour many scenes with one model, a share of them in each task of an array job.
#
#   somrpm train --list scenes.txt -o model.npz      # or slurm_dask.sh
#   sbatch slurm_array.sh model.npz scenes.txt pictures
#
# scenes.txt has one absolute path per line. Scene N of it goes to pictures/N-<its name>, so scenes
# of one name stay apart. Submitted again, the job does only what is missing or out of date.
#
#SBATCH --job-name=somrpm-apply
#SBATCH --array=0-19
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
#SBATCH --time=01:00:00

set -euo pipefail
model=${1:?give MODEL SCENE_LIST OUTPUT} list=${2:?give SCENE_LIST OUTPUT} out=${3:?give OUTPUT}

task=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))
mapfile -t scenes < <(tr -d '\r' < "$list" | grep -v -e '^[[:space:]]*$' -e '^#')
: "${scenes[0]:?$list names no scene}"

status=0
for ((index = task; index < ${#scenes[@]}; index += SLURM_ARRAY_TASK_COUNT)); do
    scene=${scenes[index]}
    name=${scene##*/}
    folder=$out/$((index + 1))-${name%.*}
    [[ $folder/metrics.json -nt $model && $folder/metrics.json -nt $scene ]] && continue
    # somrpm takes its threads and its memory limit from SLURM. A bad scene stops no other.
    somrpm apply "$model" "$scene" -o "$folder" || status=$?
done
exit $status
