"""What the scripts in nodes/ call. It imports no library before it can say that one is missing."""

import signal
import sys
from typing import NoReturn

from velodyne_eval.errors import Blocked
from velodyne_eval.libraries import explaining_imports, require_libraries


def run_node(name: str) -> NoReturn:
    """Run the node in the module of this name, and exit with its code."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A launch that ends during the imports must leave no traceback.
    try:
        with explaining_imports():
            require_libraries()
            from velodyne_eval.ros.nodes.start import start
    except Blocked as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(int(error.exit_code))
    start(name)
