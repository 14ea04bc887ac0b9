"""Run in process or over ROS, as the settings say. ROS is imported only if it is needed."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from velodyne_eval.config.plan import Plan, make_plan, with_stored_settings
from velodyne_eval.config.settings import EXTERNAL
from velodyne_eval.errors import Blocked
from velodyne_eval.execution.start import Recording
from velodyne_eval.jobs.gazebo_pool import Instances
from velodyne_eval.jobs.run import run_builtin, run_with
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.record import RunRecord


def run_on_chosen_simulator(given: dict[str, Any]) -> tuple[RunRecord, Path]:
    stop = Stop()
    with stop.catching_signals():
        plan = make_plan(with_stored_settings(given), stop)
        simulator = _choose_simulator(plan)
        plan = replace(plan, settings=plan.settings.model_copy(update={"simulator": simulator}))
        if plan.settings.scenario_launch and plan.settings.workers != 1:
            with closing(Instances()) as instances:
                return run_with(instances.drive, plan, stop, live=True)
        live = plan.over_ros(otherwise=simulator != "builtin" or plan.settings.policy == EXTERNAL)
        return run_with(_drive_live, plan, stop, live) if live else run_builtin(plan, stop)


def _choose_simulator(plan: Plan) -> str:
    """Here the default is the built-in simulator; only an explicit `auto` looks for Gazebo."""
    settings = plan.settings
    if settings.simulator != "auto" or settings.scenario_launch:
        return settings.simulator
    if "simulator" in settings.model_fields_set:
        with suppress(ImportError):
            from velodyne_eval.ros.live.one_process import gazebo_is_up

            return "gazebo" if gazebo_is_up(plan) else "builtin"
    return "builtin"


def _drive_live(recording: Recording, stop: Stop) -> None:
    try:
        from velodyne_eval.ros.live.one_process import drive
    except ImportError as error:
        what = "An external controller" if recording.plan.settings.policy == EXTERNAL else "Gazebo"
        what = "A run that began over ROS" if recording.plan.resumed else what
        raise Blocked(f"{what} needs ROS: {error}. Source your workspace; `velodyne-eval doctor` says more.") from error
    drive(recording, stop)
