#!/usr/bin/env bash
# Builds this checkout into an image, pushes it, and trains on a GKE cluster that xpk has made.
#
#   launch/gke.sh [--dry-run] WORKLOAD CLUSTER TPU_TYPE IMAGE [XPK_FLAGS...] -- TRAIN_ARGUMENTS...

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
parse 4 "$@"
require_bucket
workload=${own[0]} cluster=${own[1]} type=${own[2]} image=${own[3]}

run docker build --platform=linux/amd64 "--file=$checkout/launch/Dockerfile" "--tag=$image" "$checkout"
run docker push "$image"
# xpk restarts on statuses from 127 up; a host that loses another exits with 1, and a user's mistake with 2.
# xpk sends SIGTERM to the shell of the command, which `exec` replaces.
run xpk workload create "--workload=$workload" "--cluster=$cluster" "--tpu-type=$type" "--docker-image=$image" \
  --max-restarts=50 --restart-on-exit-codes=1 --termination-grace-period-seconds=180 "${flags[@]}" \
  "--command=exec $(quoted reidjax "${train[@]}")"
