import pickle

import numpy as np
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from sdf_text import box, pose, read, room, solid, tag, walls

from velodyne_eval.errors import InputError
from velodyne_eval.report import drawing
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task


def task_in(folder, *parts, **settings):
    return Task(Profile(**settings), read(folder, *parts))


def polylines(*halves):
    """Return squares round the origin, with these half widths."""
    squares = [[(-half, -half), (half, -half), (half, half), (-half, half)] for half in halves]
    return "".join(tag("polyline", *(tag("point", *xy) for xy in square)) for square in squares)


def split_room(gap_m):
    """Return a room that is divided at x = 2 by a wall with a gap."""
    return room("r", 5), walls("a", (2, -5), (2, -gap_m / 2 - 0.05)), walls("b", (2, 5), (2, gap_m / 2 + 0.05))


def test_only_what_is_at_the_robot_s_height_stops_it(tmp_path):
    parts = solid("mat", box(1, 1, 0.02)), solid("lamp", None, pose(3, 0, 1)), solid("kerb", box(1, 2, 0.1), pose(6))
    task = task_in(tmp_path, *parts)
    assert task.fixed_outline.bounds == (5.5, -1, 6.5, 1)
    assert task.overhang_outline.bounds == (2.5, -0.5, 3.5, 0.5)
    assert task_in(tmp_path, *parts, robot_height_m=0.6).fixed_outline.area == pytest.approx(3)


def test_a_mesh_is_cut_at_the_robot_s_top(tmp_path):
    outline = task_in(tmp_path, solid("ball", tag("sphere", tag("radius", 1)), pose(z=1))).fixed_outline
    assert outline.area == pytest.approx(np.pi * (1 - (1 - 0.2877) ** 2), rel=0.03)


@pytest.mark.parametrize(
    ("parts", "free", "not_free"),
    [
        pytest.param([], [(4.4, -4.4)], [(4.6, 0)], id="empty"),
        pytest.param([solid("far", None, pose(9))], [(7, 0), (-4, 4)], [(8.1, 0), (11, 0)], id="open"),
        pytest.param([room("r", 3)], [(2.3, 2.3)], [(2.5, 0), (4, 4)], id="room"),
        pytest.param([room("r", 3, 20, 20)], [(20, 20)], [(0, 0)], id="far room"),
        pytest.param([room("r", 3), room("s", 4, 10)], [(0, 0)], [(10, 0)], id="two rooms"),
        pytest.param([room("r", 7), room("pen", 1.6)], [(4, 4)], [(0, 0)], id="pen at the origin"),
        pytest.param([room("r", 3), solid("post"), solid("stray", None, pose(40, 40))], [(2, 2)], [(9, 9)], id="stray"),
        pytest.param(
            [walls("w", (0.6, 3), (3, 3), (3, -3), (-3, -3), (-3, 3), (-0.6, 3))], [(0, 0)], [(4, 4)], id="open door"
        ),
        pytest.param(split_room(1.0), [(0, 0), (4, 0)], [], id="wide gap"),
        pytest.param(split_room(0.6), [(0, 0)], [(4, 0)], id="gap that reads as a collision"),
        pytest.param([solid("block", polylines(2.5))], [(4, 4)], [(0, 0)], id="solid mesh"),
        pytest.param([solid("yard", polylines(2.5, 2.4))], [(0, 0)], [(4, 4)], id="hollow mesh"),
    ],
)
def test_free_floor(tmp_path, parts, free, not_free):
    task = task_in(tmp_path, *parts)
    area = task.sampling_area
    assert [shapely.contains_xy(area, *xy) for xy in free + not_free] == [True] * len(free) + [False] * len(not_free)
    assert task.map_bounds == pytest.approx(shapely.total_bounds([task.fixed_outline, task.arena.floor]))


def test_listed_scenarios_and_their_map_need_no_arena_unless_something_is_unseen(tmp_path):
    task = task_in(tmp_path, solid("post", None, pose(2)), solid("block", polylines(0.5)))
    task.prepare(sampling=False)
    assert (task.unseen_models, task.map_bounds) == ([], (-4.5, -4.5, 4.5, 4.5)) and "arena" not in vars(task)
    kerb = solid("kerb", box(1, 2, 0.1), pose(-2))
    assert task_in(tmp_path, solid("post", None, pose(2)), kerb).unseen_models == ["kerb"]


def test_a_pickled_task_remembers_which_corners_see_each_other(tmp_path):
    posts = [solid(f"post {n}", box(0.1, 0.1, 1), pose(n % 8 + n / 100, n // 8)) for n in range(80)]
    task = task_in(tmp_path, *posts, walls("w", (-9, 4.5), (16, 4.5)))
    route = np.array([[3.0, -1, 0]]), np.array([[3.0, 10]]), np.empty((1, 0, 3))
    length_m = task.shortest_paths(*route)
    task.prepare(sampling=True)
    copy = pickle.loads(pickle.dumps(task))
    paths = task.path_finder._map
    assert (paths.in_sight_counts > 0).any() and copy.shortest_paths(*route) == length_m
    known = paths.in_sight_counts > 0
    assert (copy.path_finder._map.in_sight[known] == paths.in_sight[known]).all()
    assert shapely.is_prepared(copy.sampling_area)


def test_a_world_without_room_says_so(tmp_path):
    with pytest.raises(InputError, match="has no floor that is"):
        _ = task_in(tmp_path, solid("block", box(20, 20, 1))).sampling_area


def test_a_frame_shows_each_thing_in_its_place(task):
    canvas = FigureCanvasAgg(Figure(figsize=(9, 9)))
    ax = canvas.figure.subplots()
    bins_m = np.r_[np.full(10, 0.4), np.full(10, 1.5)]
    scenario = Scenario((0, 0, 0), (0, -4), ((0, 3),))
    drawing.draw_frame(ax, task, scenario, np.zeros((1, 2)), np.zeros(3), bins_m)
    canvas.draw()
    picture = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255

    def colour(x, y):
        column, row = ax.transData.transform((x, y)).astype(int)
        return tuple(picture[row, column])

    assert colour(5.425, 0) == pytest.approx(to_rgb(drawing.WALL_COLOUR))
    assert colour(0, 3) == pytest.approx(to_rgb(drawing.BOX_COLOUR))
    assert colour(-0.2, 0.15) == pytest.approx(to_rgb(drawing.ROBOT_COLOUR))
    assert colour(0.8, -0.8) == (1, 1, 1) != colour(0.8, 0.8)  # The long bins are on the robot's left.
    assert colour(0, -4)[1] > colour(0, -4)[0]
