"""What is asked of the robot: profile, contract, world and scenarios."""
