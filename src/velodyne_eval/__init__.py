"""Evaluate TD3 lidar-navigation policies, on Gazebo or a built-in simulator."""

__version__ = "0.1.0"
