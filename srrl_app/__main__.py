"""`python -m srrl_app` is the `srrl` command."""

import sys

from srrl_app.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
