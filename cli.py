#!/usr/bin/env python3
"""Runs `sameview` from a checkout, in the environment that `make install` made if there is one."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

if __name__ == "__main__":
    environment = Path(__file__).resolve().parent / ".venv"
    if sys.prefix == sys.base_prefix and environment.exists():
        scripts = sysconfig.get_path("scripts", "venv", {"base": str(environment)})
        if python := shutil.which("python", path=scripts):
            if os.name == "nt":  # exec there returns to the shell at once
                sys.exit(subprocess.call([python, *sys.argv]))
            os.execv(python, [python, *sys.argv])
    from pipeline.commands import main

    main()
