#!/usr/bin/env bash
# Submits a Slurm job with one process for each GPU. The nodes need `reidjax` on the PATH that you submit with.
#
#   launch/slurm.sh [--dry-run] NODES GPUS_EACH [SBATCH_FLAGS...] -- TRAIN_ARGUMENTS...

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
parse 2 "$@"
require_counts "${own[@]}"
nodes=${own[0]} gpus=${own[1]}

# JAX gives a task the GPU of its local rank, so each task has to see all of its node's GPUs.
run sbatch --job-name=reidjax "--nodes=$nodes" "--ntasks-per-node=$gpus" "--gpus-per-node=$gpus" \
  --cpus-per-task=8 --signal=TERM@180 --requeue --open-mode=append "${flags[@]}" \
  "$checkout/launch/slurm_job.sh" "${train[@]}"
