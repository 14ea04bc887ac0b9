"""What the commands that make a document share."""

from __future__ import annotations

import argparse

from velodyne_eval.cli.common import print_json
from velodyne_eval.results.document import Document
from velodyne_eval.results.exports import terminal_text
from velodyne_eval.results.table import printable


def show(document: Document, arguments: argparse.Namespace, written_to: object = None) -> None:
    if arguments.json:
        print_json(document.data)
        return
    print(terminal_text(document))
    if written_to:
        print(printable(f"Files are in {written_to}"))
