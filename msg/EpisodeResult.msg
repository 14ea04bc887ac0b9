# One episode. Published on /eval/episode, in order.
string run            # Tells this launch's messages from any other's.
uint32 episode        # From 0.
string outcome        # goal, collision, time_limit, invalid or interrupted.
uint32 steps
float64 total_return  # The sum of the rewards.
float64[3] start      # x (m), y (m), yaw (rad).
float64[2] goal       # x (m), y (m).
string simulator      # gazebo or builtin.
string record_json    # The episode's whole line of episodes.jsonl, with its metrics.
uint8[] trajectory    # Its rows of trajectories.f32.
