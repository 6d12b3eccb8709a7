#!/usr/bin/env bash
# The reference task's runs for an accelerator, one after another. Repeat the command to resume them.
#   benchmarks/reference.sh SOURCE TARGET OUT [--config.a.b=VALUE ...]
set -euo pipefail
source=$1 target=$2 out=$3
shift 3
overrides=("$@")

run() {
  local config=$1 start=$SECONDS
  shift
  echo "$config"
  reidjax train --config "$config" --source "$source" --target "$target" --workdir "$out/${config/:/-}" \
    "$@" "${overrides[@]}"
  echo "$((SECONDS - start)) s"
}

run adapt:base
# Shortened from the paper's 120 epochs in each stage to about the time of adapt:base.
run vitreid:base --config.source.rounds=1 --config.source.passes=none --config.source.steps=600 \
  --config.target.rounds=8 --config.target.steps=100
run adapt:small
