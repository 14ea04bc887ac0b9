"""A run's verdict as JUnit XML: one test case for the run itself, and one for each gate."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping
from xml.etree import ElementTree

from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.table import SIMULATOR_LABELS, closing_table, policy_label, printable

_FINISHED = "run is complete"


def write_junit(path: Path, header: Mapping[str, Any], folder: Path) -> None:
    """A missed gate is a failure. A run that did not complete is an error, as is a gate that could not be judged."""
    complete = header["status"] == Status.COMPLETE
    cases = [(_FINISHED, None if complete else "error", f"{header['status']}. {header['reason']}".strip())]
    missed = "failure" if header["exit_code"] == ExitCode.THRESHOLD_MISSED else "error"
    cases += [(gate["name"], None if gate["passed"] else missed, gate["detail"]) for gate in header["gates"]]
    suite = _suite(f"velodyne_eval.{header['simulator'] or 'no_simulator'}", cases)
    suite.set("time", str(header["timing"].get("wall_s", 0)))
    properties = ElementTree.Element("properties")
    facts = {"simulator": SIMULATOR_LABELS[header["simulator"]], "policy": policy_label(header)}
    for name, value in {**facts, "status": header["status"], "command": header["command"]}.items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))
    suite.insert(0, properties)
    ElementTree.SubElement(suite, "system-out").text = closing_table(header, folder)
    _write(path, suite)


def write_unfinished(path: Path) -> None:
    """Stands in until the verdict is known, so that a killed run cannot leave an earlier run's pass behind."""
    _write(path, _suite("velodyne_eval", [(_FINISHED, "error", "The run was refused, killed, or is still going.")]))


def _suite(name: str, cases: list[tuple[str, str | None, str]]) -> ElementTree.Element:
    counts = {f"{kind}s": str(sum(case[1] == kind for case in cases)) for kind in ("failure", "error")}
    suite = ElementTree.Element("testsuite", {"name": name, "tests": str(len(cases)), **counts})
    for title, problem, detail in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
        if problem:
            ElementTree.SubElement(case, problem, message=printable(detail))
        ElementTree.SubElement(case, "system-out").text = printable(detail)
    return suite


def _write(path: Path, suite: ElementTree.Element) -> None:
    root = ElementTree.Element("testsuites", {key: suite.attrib[key] for key in ("tests", "failures", "errors")})
    root.append(suite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")
    except OSError as error:
        raise InputError(f"Cannot write the JUnit file {path}: {error.strerror}.") from error
