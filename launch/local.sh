#!/usr/bin/env bash
# Rehearses a run on several hosts, as CPU processes that talk over 127.0.0.1.
#
#   launch/local.sh [--dry-run] PROCESSES DEVICES_EACH -- TRAIN_ARGUMENTS...

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
parse 2 "$@"
require_counts "${own[@]}"
((${#flags[@]} == 0)) || usage 2
processes=${own[0]} devices=${own[1]}

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true' INT TERM HUP
# In groups of their own, the processes get Ctrl-C once, from the trap. A second signal would skip the save.
set -m
for ((index = 0; index < processes; index++)); do
  process=(env JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=$devices" "JAX_COORDINATOR_ADDRESS=127.0.0.1:$port"
    "JAX_NUM_PROCESSES=$processes" "JAX_PROCESS_ID=$index" reidjax "${train[@]}")
  if [[ $dry ]]; then
    echo "$(quoted "${process[@]}") &"
  else
    "${process[@]}" &
    pids+=($!)
  fi
done
set +m

status=0
for pid in "${pids[@]}"; do
  # A signal ends a wait early.
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || status=$((status ? status : $?))
done
exit "$status"
