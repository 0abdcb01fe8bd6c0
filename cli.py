#!/usr/bin/env python3
"""Runs `sameview` from a checkout, in the environment that `make install` made if there is one."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    python = Path(__file__).resolve().parent / ".venv" / "bin" / "python"
    if sys.prefix == sys.base_prefix and python.exists():
        os.execv(python, [str(python), *sys.argv])
    from pipeline.commands import main

    main()
