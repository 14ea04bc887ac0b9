"""Topics and services within one process, so that the nodes' own classes exchange real messages without a master."""

from collections import defaultdict
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import rospy
from sensor_msgs.msg import PointCloud2, PointField

from velodyne_eval.ros.transport import connection, graph


def cloud(points, names="xyz", kind="<f4", gap=0, rows=1, row_gap=0):
    size = np.dtype(kind).itemsize + gap
    layout = {"names": list(names), "formats": [kind] * len(names), "itemsize": size * len(names)}
    data = np.zeros(len(points), np.dtype({**layout, "offsets": [size * i + gap for i in range(len(names))]}))
    for name in set(names) & set("xyz"):
        data[name] = np.reshape(points, (-1, 3))[:, "xyz".index(name)]
    message = PointCloud2(height=rows, width=len(points) // rows, is_bigendian=kind[0] == ">")
    message.fields = [PointField(n, data.dtype.fields[n][1], 7 + (kind[2] == "8"), 1) for n in names]
    message.point_step = data.itemsize
    message.row_step = data.nbytes // rows + row_gap
    message.data = b"".join(row.tobytes() + b"\xff" * row_gap for row in np.split(data, rows))
    return message


class LocalGraph:
    """Stands in for rospy's transport. A message is serialised, and delivered before `publish` returns."""

    def __init__(self, monkeypatch):
        self.callbacks = defaultdict(list)
        self.services = {}
        self.heard = defaultdict(list)
        monkeypatch.setattr(rospy, "Publisher", self._publisher)
        monkeypatch.setattr(rospy, "Subscriber", self._subscriber)
        monkeypatch.setattr(rospy, "Service", lambda name, _, handler: self.services.update({name: handler}))
        monkeypatch.setattr(rospy, "ServiceProxy", self._proxy)
        monkeypatch.setattr(rospy, "get_param", lambda _, default: default)
        monkeypatch.setattr(rospy, "on_shutdown", lambda _: None)
        monkeypatch.setattr(connection, "ask_master", lambda *_: None)
        monkeypatch.setattr(connection, "provider", lambda _: "/simulator")
        monkeypatch.setattr(graph.Caller, "call", lambda _, __, function, *___: function())  # So none is ever late.
        monkeypatch.setattr(graph, "provider", lambda _: None)
        monkeypatch.setattr(graph, "publishers", lambda _: [])

    def publish(self, topic, message):
        wire = BytesIO()
        message.serialize(wire)
        received = type(message)().deserialize(wire.getvalue())
        received._connection_header = {"callerid": rospy.get_name()}
        self.heard[topic].append(received)
        for callback in self.callbacks[topic]:
            callback(received)

    def _publisher(self, topic, *_, **__):
        return SimpleNamespace(
            publish=lambda message: self.publish(topic, message),
            get_num_connections=lambda: len(self.callbacks[topic]),
            unregister=lambda: None,
        )

    def _subscriber(self, topic, _, callback, **__):
        self.callbacks[topic].append(callback)
        return SimpleNamespace(get_num_connections=lambda: 1, unregister=lambda: self.callbacks[topic].remove(callback))

    def _proxy(self, name, kind, **_):
        def call(*request):
            answer = self.services[name](kind._request_class(*request))
            return kind._response_class(*answer) if isinstance(answer, tuple) else answer

        call.close = lambda: None
        return call
