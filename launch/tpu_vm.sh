#!/usr/bin/env bash
# Queues for a Cloud TPU slice, installs this checkout on its hosts, and trains. After a preemption or a
# failure the run resumes. Add --spot for spot capacity. The project is gcloud's current one.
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

# The script is read from the archive, so that no file changes under a shell that is still running it.
on_hosts() {
  run gcloud compute tpus tpu-vm ssh "$name" "$zone" --worker=all \
    "--command=bash <(tar -xOf reidjax.tar launch/tpu_host.sh) $(quoted "$@")"
}

# All hosts install before any trains, since JAX waits only minutes for the last one.
install_and_train() {
  run gcloud compute tpus tpu-vm scp "$archive" "$name:reidjax.tar" "$zone" --worker=all &&
    on_hosts install && on_hosts train "$attempt" "${train[@]}"
}

archive=$(mktemp) attempt=$(stamp) failures=0
trap 'rm -f "$archive"; echo "A slice is billed until it is deleted: $(quoted "${delete[@]}")" >&2' EXIT
run tar -cf "$archive" -C "$checkout" --exclude=__pycache__ pyproject.toml README.md configs reidjax \
  launch/tpu_host.sh
if [[ $dry ]]; then create; else acquire; fi
until install_and_train; do
  status=$?
  # The queue hears of a preemption later than ssh does.
  sleep 60
  if [[ $(state) == SUSPEND* ]]; then
    acquire
  # 2 is a user's mistake, and 130 a request to stop.
  elif ((status == 2 || status == 130 || ++failures > 10)); then
    exit "$status"
  fi
  # After 255, which is ssh's own failure, the run is live or has ended by itself.
  ((status == 255)) || attempt=$(stamp)
done
