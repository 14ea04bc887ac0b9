"""What is compiled ahead is what a run needs."""

from velodyne_eval.kernels.dispatch import Kernel
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.rehearsals import rehearsals
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task
from velodyne_eval.world import path_search


def test_the_rehearsals_call_the_kernels_that_a_run_does_with_the_same_types(monkeypatch):
    calls = set()

    def call_and_note(kernel, *arguments):
        if kernel.py_func.__module__ != path_search.__name__:  # The run compiles that itself.
            calls.add((kernel.py_func.__qualname__, tuple(map(kernel.typeof_pyval, arguments))))
        return super(Kernel, kernel).__call__(*arguments)

    monkeypatch.setattr(Kernel, "__call__", call_and_note)
    for rehearsal in rehearsals(with_dwa=True):
        rehearsal()
    rehearsed = calls.copy()
    calls.clear()

    task = Task.load("clutter-v1")
    Job(task, ScenarioSource(0), make_builtin_policy("dwa", task.profile, 0), max_steps=25).play(range(1))
    Job(task, ScenarioSource(0), make_builtin_policy("random", task.profile, 0), max_steps=200).play(range(8))
    assert calls == rehearsed
