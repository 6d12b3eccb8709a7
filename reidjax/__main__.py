import sys

from reidjax.cli import main

sys.exit(main())
