"""The `rowkit-serve` command."""

import os
import sys
from pathlib import Path


def main() -> None:
    """Becomes the C++ server, so that signals reach it."""
    program = Path(__file__).with_name("rowkit-serve")
    if not program.exists():
        sys.exit(
            "rowkit-serve: this build of rowkit has no server; install libgrpc++-dev, "
            "libprotozero-dev and nlohmann-json3-dev, and build it again"
        )
    os.execv(program, [program.name, *sys.argv[1:]])
