"""What is asked of the robot: profile, state, action, reward, endings and scenarios."""
