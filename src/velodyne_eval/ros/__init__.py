"""Everything that speaks ROS. No other package imports it."""
