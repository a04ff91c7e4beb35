"""`python -m nbguard`."""

import sys

from nbguard.cli import main

if __name__ == "__main__":
    sys.exit(main())
