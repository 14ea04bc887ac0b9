"""Files that ship with the package."""

from pathlib import Path

DEMO_DIR = Path(__file__).parent / "demo"
WORLDS_DIR = Path(__file__).parent / "worlds"
