#!/usr/bin/env bash
# The batch script that slurm.sh submits. In some Slurm versions, srun does not inherit --cpus-per-task.
exec srun --kill-on-bad-exit=1 "--cpus-per-task=$SLURM_CPUS_PER_TASK" reidjax "$@"
