#!/usr/bin/env python3
"""An alias of `velodyne-eval contract`, which sets up the workspace if this Python lacks the package."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

shell = [] if find_spec("velodyne_eval") else [str(Path(__file__).resolve().with_name("shell"))]
command = [*shell, "python" if shell else sys.executable, "-m", "velodyne_eval", "contract", *sys.argv[1:]]
os.execv(command[0], command)
