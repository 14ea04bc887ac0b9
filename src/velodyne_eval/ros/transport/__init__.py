"""How to talk to ROS: bounded calls, connections and messages."""
