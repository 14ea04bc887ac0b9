"""A run's result as JUnit XML: one test case for the run itself, and one for each gate."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Sequence

from junitparser import Error, Failure, JUnitXml, TestCase, TestSuite

from velodyne_eval.report.closing_table import closing_table
from velodyne_eval.report.exports import replacing
from velodyne_eval.report.wording import SIMULATOR_LABELS, policy_label
from velodyne_eval.store.record import Gate, RunRecord, Status
from velodyne_eval.text import printable

_FINISHED = "run is complete"


def write_junit(path: Path, record: RunRecord, folder: Path) -> None:
    """Write the JUnit file of a run that has ended."""
    write_gates(path, record, record.gates, closing_table(record, folder))


def write_gates(path: Path, record: RunRecord, gates: Sequence[Gate], summary: str) -> None:
    """Write a test case for a run, with `summary` as its output, and one for each gate that was judged on it.

    A missed gate is a failure. A run that did not complete is an error, as is a gate that could not be judged.
    """
    suite = TestSuite(f"velodyne_eval.{record.simulator or 'no_simulator'}")
    properties = {
        "simulator": SIMULATOR_LABELS[record.simulator],
        "policy": policy_label(record),
        "status": record.status.value,
        "command": record.command,
    }
    for name, value in properties.items():
        suite.add_property(name, printable(value))
    for notice in record.notices:
        suite.add_property("notice", printable(notice))
    detail = f"{record.status.value}. {record.reason}".strip()
    run_case = _add_case(suite, _FINISHED, None if record.status is Status.COMPLETE else Error, detail)
    run_case.time = record.timing.wall_s or 0.0
    run_case.system_out = "\n".join(map(printable, summary.splitlines()))
    missed = Failure if all(gate.judged for gate in gates) else Error
    for gate in gates:
        _add_case(suite, gate.name, None if gate.passed else missed, gate.detail)
    _write(path, suite)


def write_unfinished(path: Path, reason: str) -> None:
    """Write an error that stands in until the run ends, so that a killed run cannot leave an earlier pass behind."""
    suite = TestSuite("velodyne_eval")
    _add_case(suite, _FINISHED, Error, reason)
    _write(path, suite)


def _add_case(suite: TestSuite, name: str, problem: type[Error | Failure] | None, detail: str) -> TestCase:
    case = TestCase(name, suite.name)
    case.result = [problem(printable(detail))] if problem else []
    case.system_out = printable(detail)
    suite.add_testcase(case)
    return case


def _write(path: Path, suite: TestSuite) -> None:
    root = JUnitXml()
    root.add_testsuite(suite)
    root.update_statistics()
    with suppress(OSError):
        path.unlink()  # Even on a full disk, the old result goes.
    with replacing(path) as file:
        file.write(b'<?xml version="1.0" encoding="utf-8"?>\n' + root.tostring() + b"\n")
