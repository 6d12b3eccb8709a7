#!/usr/bin/env bash
# Builds this checkout into an image, pushes it, and trains on a GKE cluster that xpk has made.
#
#   launch/gke.sh [--dry-run] WORKLOAD CLUSTER TPU_TYPE IMAGE [XPK_FLAGS...] -- TRAIN_ARGUMENTS...

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
parse 4 "$@"
require_bucket
workload=${own[0]} cluster=${own[1]} type=${own[2]} image=${own[3]}
# A node that has seen a tag does not pull it again, so the workload gets one of its own.
if [[ ${image##*/} == *:* ]]; then unique=$image-$(stamp); else unique=$image:$(stamp); fi

run docker build --platform=linux/amd64 "--file=$checkout/launch/Dockerfile" "--tag=$image" "--tag=$unique" "$checkout"
run docker push "$image"
run docker push "$unique"
# xpk restarts on statuses from 127 up. 1 is a lost host and 75 a failing bucket or hub; 2 is a user's mistake.
# xpk sends SIGTERM to the shell of the command, which `exec` replaces.
run xpk workload create "--workload=$workload" "--cluster=$cluster" "--tpu-type=$type" "--docker-image=$unique" \
  --max-restarts=50 --restart-on-exit-codes=1,75 --termination-grace-period-seconds=180 "${flags[@]}" \
  "--command=exec $(quoted reidjax "${train[@]}")"
