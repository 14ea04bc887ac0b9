"""List what is not plain in the source: several assignments in one statement, and `Any` in place of a type.

python test/plain_code.py [PATH ...]
"""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "src", ROOT / "examples", ROOT / "benchmarks"
REASON = "# Any:"  # Where no type exists, the line says why.


def assigns_several(node):
    """Unpacking one value is a single assignment."""
    if not isinstance(node, ast.Assign):
        return False
    return len(node.targets) > 1 or all(isinstance(side, ast.Tuple) for side in (node.targets[0], node.value))


def faults(text):
    lines = text.splitlines()
    for node in ast.walk(ast.parse(text)):
        if assigns_several(node):
            yield node.lineno, "several assignments in one statement"
        if isinstance(node, ast.Name) and node.id == "Any" and REASON not in lines[node.lineno - 1]:
            yield node.lineno, f"Any, without a `{REASON} reason` comment"


def main(paths):
    files = [file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.py")))]
    found = [f"{file}:{line}: {fault}" for file in files for line, fault in sorted(faults(file.read_text("utf-8")))]
    print("\n".join(found) or f"Plain code in {len(files)} files.")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main([Path(word) for word in sys.argv[1:]] or SOURCES))
