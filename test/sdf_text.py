"""Small SDF worlds for the tests, as text."""

from velodyne_eval.world.suite import load_world


def tag(name, *values):
    return f"<{name}>{' '.join(map(str, values))}</{name}>"


def pose(x=0, y=0, z=0, roll=0, pitch=0, yaw=0):
    return tag("pose", x, y, z, roll, pitch, yaw)


def box(x=1, y=1, z=1):
    return tag("box", tag("size", x, y, z))


def cylinder(radius, length):
    return tag("cylinder", tag("radius", radius), tag("length", length))


def mesh(uri, *more):
    return tag("mesh", tag("uri", uri), *more)


def collision(geometry=None, *more, name="c"):
    return f'<collision name="{name}">{"".join(more)}{tag("geometry", geometry or box())}</collision>'


def link(*parts, name="l"):
    return f'<link name="{name}">{"".join(parts)}</link>'


def model(name, *parts, static=True):
    flag = "<static>true</static>" if static else ""
    return f'<model name="{name}">{flag}{"".join(parts)}</model>\n'


def solid(name, geometry=None, *more, static=True):
    """Return a model of one shape."""
    return model(name, *more, link(collision(geometry)), static=static)


def include(name, *more):
    return tag("include", tag("uri", f"model://{name}"), *more)


def walls(name, *corners):
    """Return a wall 0.1 m thick and 1 m high along a line of corners, each side parallel to an axis."""
    sides = [
        collision(box(abs(x1 - x0) + 0.1, abs(y1 - y0) + 0.1, 1), pose((x0 + x1) / 2, (y0 + y1) / 2, 0.5), name=i)
        for i, ((x0, y0), (x1, y1)) in enumerate(zip(corners, corners[1:]))
    ]
    return model(name, link(*sides))


def room(name, half, x=0, y=0):
    """Return the four walls of a square round x and y."""
    return walls(name, *[(x + a * half, y + b * half) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1))])


def crates(count=4):
    """Return the boxes that scenarios place, declared far from any room."""
    return "".join(solid(f"cardboard_box_{i}", box(0.5, 0.4, 0.3), pose(20 + i, 0, 0.15)) for i in range(count))


def world_text(*parts):
    return f'<sdf version="1.7">\n<world name="default">\n{"".join(parts)}</world>\n</sdf>\n'


def save_world(folder, *parts):
    (folder / "my.world").write_text(world_text(*parts), encoding="utf-8")
    return folder / "my.world"


def read(folder, *parts):
    """Save a world of these parts, and load it."""
    return load_world(save_world(folder, *parts))


def install(folder, name, content):
    """Make a model's folder, as includes look for it."""
    (folder / name).mkdir(parents=True)
    (folder / name / "model.config").write_text('<model><sdf version="1.6">model.sdf</sdf></model>')
    (folder / name / "model.sdf").write_text(tag("sdf", content))


def use_model_path(folder, monkeypatch):
    """Look for models in `folder`, and in none of the tester's own."""
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("GAZEBO_MODEL_PATH", f"{folder / 'absent'}::{folder}")
    monkeypatch.delenv("GAZEBO_RESOURCE_PATH", raising=False)
    return folder
