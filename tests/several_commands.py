"""Run by test_hosts.py: several `reidjax` commands in one process, which pays for its imports once."""

import json
import sys

from reidjax.cli import main

for words, status in json.loads(sys.argv[1]):
    assert main(words) == status, words
