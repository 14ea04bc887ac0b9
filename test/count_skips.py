"""Count what the stages of scripts/test skipped, and why. Usage: FOLDER.

The folder holds JUnit files, STAGE.xml or STAGE.SUITE.xml, and STAGE.skipped with the reason if a stage did not run.
"""

import ast
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def reasons(path):
    if path.suffix == ".skipped":
        yield path.read_text().strip()
        return
    try:
        results = ElementTree.parse(path)
    except ElementTree.ParseError:
        yield f"an unknown number: {path.name} is cut short"
        return
    for skip in results.iter("skipped"):
        if skip.get("message") == "collection skipped":  # The text is then (file, line, "Skipped: reason").
            yield "a whole file: " + ast.literal_eval(skip.text)[2].partition(": ")[2]
        else:
            yield skip.get("message")


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).iterdir())
    counts = Counter((path.name.partition(".")[0], reason) for path in files for reason in reasons(path))
    print(f"== {sum(counts.values())} skipped")
    for (stage, reason), count in counts.items():
        print(f"{count:5} in {stage}: {reason}")
