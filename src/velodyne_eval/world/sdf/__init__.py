"""Read a Gazebo world as Gazebo 11 holds it after a reset. `reader.read_world` is the way in."""
