#!/usr/bin/env bash
# Queues for a Cloud TPU slice, installs this checkout on its hosts, and trains. After a preemption it queues
# again, and the run resumes. Add --spot for spot capacity. The project is gcloud's current one.
#
#   launch/tpu_vm.sh [--dry-run] NAME ZONE ACCELERATOR_TYPE RUNTIME_VERSION [CREATE_FLAGS...] -- TRAIN_ARGUMENTS...

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
parse 4 "$@"
require_bucket
name=${own[0]} zone=--zone=${own[1]} type=${own[2]} runtime=${own[3]}
queue=(gcloud compute tpus queued-resources)
delete=("${queue[@]}" delete "$name" "$zone" --force --quiet)

state() { "${queue[@]}" describe "$name" "$zone" '--format=value(state.state)' 2>/dev/null || true; }

create() {
  run "${queue[@]}" create "$name" "$zone" "--node-id=$name" "--accelerator-type=$type" \
    "--runtime-version=$runtime" "${flags[@]}"
}

acquire() {
  local now
  while now=$(state) && [[ $now != ACTIVE ]]; do
    case $now in
      "") create ;;
      SUSPENDED) "${delete[@]}" ;;
      FAILED) echo "The request for $name failed: $(quoted "${queue[@]}" describe "$name" "$zone")" >&2 && exit 1 ;;
      *) echo "$name is $now" >&2 && sleep 30 ;;
    esac
  done
}

on_hosts() { run gcloud compute tpus tpu-vm ssh "$name" "$zone" --worker=all "--command=$1"; }

# uv brings a Python that is new enough. `tee -p` keeps the run going if the connection drops.
install_and_train() {
  run gcloud compute tpus tpu-vm scp "$archive" "$name:reidjax.tar" "$zone" --worker=all &&
    on_hosts "rm -rf reidjax-src && mkdir reidjax-src && tar -xf reidjax.tar -C reidjax-src &&
      python3 -m pip install -q --user uv && python3 -m uv venv -q --allow-existing --python 3.12 reidjax-env &&
      python3 -m uv pip install -q --python reidjax-env --reinstall-package reidjax './reidjax-src[tpu,gcs]'" &&
    on_hosts "set -o pipefail; $(quoted reidjax-env/bin/reidjax "${train[@]}") 2>&1 | tee -p -a reidjax.log"
}

archive=$(mktemp)
trap 'rm -f "$archive"; echo "A slice is billed until it is deleted: $(quoted "${delete[@]}")" >&2' EXIT
run tar -cf "$archive" -C "$checkout" --exclude=__pycache__ pyproject.toml README.md configs reidjax
if [[ $dry ]]; then create; else acquire; fi
until install_and_train; do
  status=$?
  # The queue hears of a preemption later than ssh does.
  sleep 60
  [[ $(state) == SUSPEND* ]] || exit "$status"
  acquire
done
