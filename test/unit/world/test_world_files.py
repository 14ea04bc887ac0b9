"""World and mesh files as people save them, and the limits on them."""

import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sdf_text import box, include, install, mesh, model, pose, read, save_world, solid, tag, use_model_path, world_text

from velodyne_eval.errors import InputError
from velodyne_eval.world.sdf import bodies, markup
from velodyne_eval.world.suite import load_world

CLEAN = world_text(solid("wall", box(4, 0.1, 1), pose(1, 2, 0.5)))
TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 2, 3]]
USE = '<instance_geometry url="#g"/>'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mes modèles").mkdir()
    return use_model_path(tmp_path / "mes modèles", monkeypatch)


def load(folder, content):
    (folder / "a.world").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_world(folder / "a.world")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        '\n <!-- a -- b --->\n<?xml version="1.0" encoding="UTF-16"?>' + CLEAN,
        ("<!-- caf\xe9 -->" + CLEAN).encode("latin-1"),
        "<!DOCTYPE sdf>" + CLEAN + "</sdf> left over",
        CLEAN.replace('"wall"', "wall"),
        CLEAN.replace("<link ", '<link a:b="<"c="R&D" '),
        CLEAN.replace("<sdf", '<sdf xmlns="http://sdformat.org/schema"'),
        CLEAN.replace("<static>true", "<!-- <static>0</static> --> this & that <static>\n True "),
        CLEAN.replace("4 0.1 1", "\n4.\t1e-1  +1 "),
        CLEAN.replace("1 2 0.5 0 0 0", "1 2 .5"),
        CLEAN.replace("1 2 0.5 0 0 0", "<![CDATA[1 2 0.5 0 -0 0]]>"),
    ],
)
def test_what_gazebo_forgives_changes_nothing(folder, content):
    world = load(folder, content)
    assert (world.digest(), world.unmodelled) == (load(folder, CLEAN).digest(), ())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<!-- one\r\ntwo -->\r\n" + CLEAN.replace("</link>", ""), "line 5: broken XML.*link"),
        (CLEAN[:-20], "line 3: broken XML"),
        ("", "line 1: broken XML"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (tag("sdf", solid("m")), "holds one model"),
        (tag("launch"), "found <launch>, expected <sdf>"),
        ('\n<!DOCTYPE sdf [<!ENTITY e SYSTEM "other.xml">]>' + world_text("&e;"), "line 2: XML entities are not read"),
        (world_text("<a>" * 100, "</a>" * 100), "nested more than 64"),
        (world_text("<a/>" * markup.MAX_TAGS), "more than 500,000 tags"),
        (world_text("<model/>" * 20_001), "more than 20,000 models"),
        (
            world_text(
                tag(
                    "population",
                    solid("m"),
                    box(),
                    tag("model_count", 1e6),
                    "<distribution><type>linear-x</type></distribution>",
                )
            ),
            "more than 20,000",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(folder, content, message):
    with pytest.raises(InputError, match=message):
        load(folder, content)


def test_includes_that_circle_or_multiply_are_refused(folder):
    install(folder, "loop", model("loop", include("loop")))
    with pytest.raises(InputError, match="include itself"):
        read(folder, include("loop"))
    for level in range(9):
        install(folder, f"m{level}", model("m", include(f"m{level + 1}") * 10))
    with pytest.raises(InputError, match="more than 20,000"):
        read(folder, include("m0"))


def test_too_many_triangles_are_refused(folder, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_TRIANGLES", 20)
    with pytest.raises(InputError, match="line 4: the world has more than 20 triangles"):
        read(folder, *(solid(name, None, pose(roll=1)) for name in "ab"))


@given(at=st.integers(0, len(CLEAN)), cut=st.integers(0, 12), added=st.text("<>/&\"' =-!?:.e019\n\xe9", max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, at, cut, added):
    with contextlib.suppress(InputError):
        assert "NaN" not in load(tmp_path_factory.mktemp("damaged"), CLEAN[:at] + added + CLEAN[at + cut :]).to_json()


def collada(nodes, faces="<triangles>{}<p>0 9 1 9 2 9</p></triangles>"):
    """Return a file in units of half a metre, whose one geometry is `TRIANGLE` unless other faces are given."""
    inputs = '<input semantic="VERTEX" source="#v" offset="0"/><input semantic="NORMAL" source="#n" offset="1"/>'
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
    <asset><unit meter="0.5"/><up_axis>Y_UP</up_axis></asset>
    <library_geometries><geometry id="g"><mesh>
      <source id="p"><float_array>0 0 0 2 0 0 0 4 6 -2 0 0</float_array></source>
      <vertices id="v"><input semantic="POSITION" source="#p"/></vertices>{faces.format(inputs)}
    </mesh></geometry></library_geometries>
    <library_visual_scenes><visual_scene id="s">{nodes}</visual_scene></library_visual_scenes>
    <scene><instance_visual_scene url="#s"/></scene></COLLADA>""".encode()


def triangles(folder, name, content, *more):
    """Save a mesh file, and return the triangles of a world that holds it."""
    (folder / name).write_bytes(content)
    world = read(folder, solid("m", mesh(name, *more)))
    assert world.unmodelled == ()
    return world.shapes[0].triangles.tolist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.STL", b"solid".ljust(80) + struct.pack("<I12fH", 1, 0, 0, 0, *np.ravel(TRIANGLE), 0)),
        (
            "a.stl",
            b"solid a\nfacet normal 0 0 0\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 2 3\n"
            b"endloop\nendfacet\nendsolid",
        ),
        ("a.obj", b"mtllib absent.mtl\r\nv 0 0 0\r\nv 1 0 0\r\nv 0 2 3\r\nf 1/1/1 2//1 -1 # one\r\nv 9 9 9"),
        ("a.dae", collada(tag("node", USE))),
    ],
    ids=["binary", "ascii", "obj", "dae"],
)
def test_mesh_formats(folder, name, content):
    assert triangles(folder, name, content) == [TRIANGLE]
    assert triangles(folder, name, content, tag("scale", 2, 1, 0.5)) == [[[0, 0, 0], [2, 0, 0], [0, 2, 1.5]]]


def test_collada_nodes_are_read_as_gazebo_reads_them(folder):
    moves = tag("scale", 2, 2, 2), tag("rotate", 0, 0, 1, 90), tag("translate", 20, 0, 0)
    nodes = tag("node", *moves, tag("node", USE)) + tag("node", USE)
    assert triangles(folder, "a.dae", collada(nodes)) == [[[10, 0, 0], [10, 2, 0], [6, 0, 6]]]
    quad = "<polylist>{}<vcount>4</vcount><p>0 9 1 9 2 9 3 9</p></polylist>"
    assert triangles(folder, "a.dae", collada(tag("node", USE), quad)) == [TRIANGLE, [[0, 0, 0], [0, 2, 3], [-1, 0, 0]]]


def test_submeshes(folder):
    content = b"v 0 0 0\nv 1 0 0\nv 0 2 3\nv 9 9 9\no A\nf 1 2 4\no B\nf 1 2 3\n"
    assert triangles(folder, "a.obj", content, tag("submesh", tag("name", "B"))) == [TRIANGLE]
    centred = triangles(folder, "a.obj", content, tag("submesh", tag("name", "B"), tag("center", "true")))
    assert centred == [np.subtract(TRIANGLE, (0.5, 1, 1.5)).tolist()]
    assert len(triangles(folder, "a.obj", content, tag("submesh", tag("name", "absent")))) == 2


def test_each_kind_of_uri(folder):
    install(folder, "thing", solid("thing", mesh("a.obj")))
    (folder / "thing/a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 2 3\nf 1 2 3")
    uris = "model://thing/a.obj", f"file://{folder}/thing/a.obj", f"{folder}/thing/a.obj", "thing/a.obj"
    world = read(folder, include("thing"), *(solid(f"m{i}", mesh(uri)) for i, uri in enumerate(uris)))
    assert [shape.triangles.tolist() for shape in world.shapes] == [[TRIANGLE]] * 5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.stl", b"version https://git-lfs.github.com/spec/v1\n" * 3),
        ("a.stl", b"\xff" * 80 + struct.pack("<I", 1000) + b"\xfe" * 120),
        ("a.obj", b"v 0 0 0\nf 1 2 3"),
        ("a.obj", b"v 0 0 0\nv 0 0 1\nv 0 1 1\nf 1 2 -5"),
        ("a.obj", b"v 0 0 0\nv 0 0 1\nv nan 0 0\nf 1 2 3"),
        ("a.dae", collada(tag("node", USE))[:-40]),
        ("a.dae", collada('<node id="n"><instance_node url="#n"/></node>')),
        ("a.dae", collada("")),
        ("a.fbx", b""),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_broken_mesh_is_named(folder, name, content):
    (folder / name).write_bytes(content)
    world = read(folder, solid("m", mesh(name)))
    assert world.shapes == ()
    assert f"the mesh {name} cannot be read" in world.unmodelled[0]


def test_a_run_stops_on_what_is_not_modelled_unless_it_is_accepted(folder, cli):
    path = save_world(folder, include("shelf"))
    words = "run", "--policy", "random", "--episodes", 1, "--max-steps", 2, "--no-report", "--world", path, "--json"
    refused = cli(*words)
    accepted = cli(*words, "--accept-unmodelled")
    assert (refused.code, accepted.code) == (2, 0)
    assert "model://shelf" in refused.err
    assert "model://shelf" in accepted.out
