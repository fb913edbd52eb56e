#!/bin/bash
# Train one model on many nodes, and colour every scene with it. Needs the dask extra.
#
#   sbatch slurm_dask.sh scenes.txt study [-c settings.yaml]
#
# The scenes and the output folder must lie where all nodes see them under the same paths.
# A worker is one process with a thread for each of its cores. For one per socket, ask for
# --ntasks-per-node=2 with the cores of one socket. Dask lets in whoever can reach its ports: on a
# network that others share, set up its TLS.
#
#SBATCH --job-name=somrpm-train
#SBATCH --nodes=10
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00

set -euo pipefail
list=${1:?give SCENE_LIST OUTPUT} out=${2:?give OUTPUT}
shift 2

mkdir -p "$out"
scheduler=$(realpath "$out")/.scheduler-$SLURM_JOB_ID.json
rm -f "$scheduler"  # a requeued job has the same number
trap 'kill $(jobs -p) 2> /dev/null || true; wait; rm -f "$scheduler"' EXIT

dask scheduler --scheduler-file "$scheduler" --host "$(hostname)" --port 0 \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
until [[ -s $scheduler ]]; do
    kill -0 $!  # ends the job if the scheduler has died
    sleep 0.2
done

# A tenth of the memory is left for the scheduler and for somrpm itself.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    dask worker --scheduler-file "$scheduler" --nworkers 1 --nthreads "$SLURM_CPUS_PER_TASK" \
    --memory-limit "$((SLURM_CPUS_PER_TASK * SLURM_MEM_PER_CPU * 9 / 10))MiB" \
    --no-dashboard --dashboard-address 127.0.0.1:0 &

# At the time limit, training saves its state. Submit the job again, and it resumes.
somrpm train --list "$list" -o "$out/model.npz" --scheduler "$scheduler" "$@"
somrpm apply "$out/model.npz" --list "$list" -o "$out/{stem}" --scheduler "$scheduler" "$@"
