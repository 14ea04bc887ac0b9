steering_sign: 1
scan_topic: /points
goal_distance_m: 0.4
