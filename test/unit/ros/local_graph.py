"""Topics and services within one process, so that the nodes' own classes exchange real messages without a master."""

from collections import defaultdict
from io import BytesIO
from types import SimpleNamespace

import rospy

from velodyne_eval.ros.transport import connection, graph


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
