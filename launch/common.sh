# shellcheck shell=bash disable=SC2034
# What the launchers share. Each is called as: SCRIPT [--dry-run] OWN_WORDS... -- TRAIN_ARGUMENTS...
set -eo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints the comment at the top of the launcher, and exits with the given status.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit "$1"
}

# parse COUNT "$@" sets `dry`, `own` (the first COUNT words), `flags` (the others before --) and `train`.
parse() {
  local count=$1
  shift
  dry="" own=() flags=()
  while (($#)) && [[ $1 != -- ]]; do
    case $1 in
      -h | --help) usage 0 ;;
      --dry-run) dry=yes ;;
      -*) flags+=("$1") ;;
      *) if ((${#own[@]} < count && ${#flags[@]} == 0)); then own+=("$1"); else flags+=("$1"); fi ;;
    esac
    shift
  done
  ((${#own[@]} == count && $# > 1)) || usage 2
  # Among the training's words, these would be refused only after a machine has been paid for.
  local word
  for word; do [[ $word != --dry-run && $word != --help && $word != -h ]] || usage 2; done
  train=(train --distributed "${@:2}")
}

# A cloud machine's own disk goes away with it.
require_bucket() {
  [[ " ${train[*]}" =~ \ --workdir[=\ ]gs:// ]] || { echo "--workdir must be on gs://." >&2; exit 2; }
}

require_counts() {
  local word
  for word; do [[ $word =~ ^[1-9][0-9]*$ ]] || usage 2; done
}

# One line that bash reads back as exactly these words.
quoted() {
  local line
  printf -v line ' %q' "$@"
  printf '%s\n' "${line# }"
}

# A word that no other launch has.
stamp() { echo "$(date -u +%Y%m%d-%H%M%S)-$RANDOM"; }

run() {
  if [[ $dry ]]; then quoted "$@"; else "$@"; fi
}
