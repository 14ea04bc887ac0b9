"""The points of a PointCloud2, whether it came from a topic or from a bag."""

from __future__ import annotations

from typing import Any

import numpy as np

from velodyne_eval.errors import SimulatorFault

Cloud = Any  # Any: rospy and rosbags each have their own class, with the same fields.
_FLOATS = {7: "f4", 8: "f8"}  # PointField's FLOAT32 and FLOAT64.


def read_points(cloud: Cloud) -> np.ndarray:
    """Return x, y and z of every point of a cloud, found by name whatever the order, padding and byte order."""
    if cloud.width * cloud.height == 0 and not len(cloud.data):
        return np.empty((0, 3))
    fields = {field.name: field for field in cloud.fields}
    row_step = cloud.row_step if cloud.height > 1 else cloud.width * cloud.point_step
    if row_step < cloud.width * cloud.point_step or not 0 < cloud.height * row_step <= len(cloud.data):
        size = f"{cloud.height} x {cloud.width} points of {cloud.point_step} bytes"
        raise SimulatorFault(f"A cloud is malformed: it declares {size}, but holds {len(cloud.data)} bytes.")
    points = np.empty((3, cloud.height, cloud.width))
    for axis, name in enumerate("xyz"):
        field = fields.get(name)
        if field is None or field.datatype not in _FLOATS:
            raise SimulatorFault(f"A cloud is malformed: it has no floating-point field {name}.")
        kind = np.dtype(_FLOATS[field.datatype]).newbyteorder(">" if cloud.is_bigendian else "<")
        if field.offset + kind.itemsize > cloud.point_step:
            raise SimulatorFault(f"A cloud is malformed: its field {name} lies outside the point.")
        points[axis] = np.ndarray(points.shape[1:], kind, cloud.data, field.offset, (row_step, cloud.point_step))
    return points.reshape(3, -1).T
