"""What a bag shows of the robot that recorded it."""
