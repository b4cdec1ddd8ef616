"""``python -m histofeat``, the same as the ``histofeat`` command."""

import sys

from histofeat.cli import main

if __name__ == "__main__":
    sys.exit(main())
