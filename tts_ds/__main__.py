"""Runs the `tts-ds` command as `python -m tts_ds`."""

import sys

from tts_ds.cli import main

if __name__ == "__main__":
    sys.exit(main())
