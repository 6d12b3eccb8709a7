#!/usr/bin/env bash
# What tpu_vm.sh runs in the home folder of each host. gcloud repeats a command whose connection drops, and a
# second reidjax would make every host abort unsaved, so both commands are safe to repeat.
#
#   tpu_host.sh install
#   tpu_host.sh train ATTEMPT TRAIN_ARGUMENTS...
set -eo pipefail

# A run holds this lock for as long as it lives. Others hold it for an instant, hence the wait.
exec 9>>reidjax.lock
is_idle() { flock -w 0.2 9; }

install() {
  # An installation can outlive its connection too.
  exec 8>>reidjax-install.lock
  flock 8
  is_idle || return 0
  flock -u 9
  rm -rf reidjax-src && mkdir reidjax-src && tar -xf reidjax.tar -C reidjax-src
  # uv brings a Python that is new enough. Ubuntu 24.04 refuses `pip --user`, and may have no `venv`.
  python3 -m pip install -q --upgrade --target reidjax-uv uv
  reidjax-uv/bin/uv venv -q --allow-existing --python 3.12 reidjax-env
  reidjax-uv/bin/uv pip install -q --python reidjax-env --reinstall-package reidjax './reidjax-src[tpu,gcs]'
}

# Starts the run unless one is live or this attempt has had its run, shows its log, and exits with its status.
train() {
  local attempt=$1 words start
  shift
  printf -v words '%q ' "$@"
  touch reidjax.log reidjax.attempts
  start=$(($(wc -c <reidjax.log) + 1))
  if ! is_idle; then
    [[ $words == "$(<reidjax.words)" ]] || { echo "Another run is live: reidjax $(<reidjax.words)" >&2; exit 2; }
    echo "The run is live, with the code that it began with. Following its log." >&2
  elif ! grep -qxF "$attempt" reidjax.attempts; then
    echo "$words" >reidjax.words
    # This stands if the machine restarts.
    echo 1 >reidjax.status
    # shellcheck disable=SC2016
    setsid nohup bash -c '"$@"; echo $? >reidjax.status' run reidjax-env/bin/reidjax "$@" \
      >>reidjax.log 2>&1 </dev/null &
  fi
  echo "$attempt" >>reidjax.attempts
  exec 9>&-
  flock reidjax.lock true &
  tail -c "+$start" -s 0.2 -f "--pid=$!" reidjax.log
  exit "$(<reidjax.status)"
}

"${1:?install or train}" "${@:2}"
