# The DDPG baseline of Tang, Kumar and Michmizos (IROS 2020), on a TurtleBot 2. See docs/state-and-action.md.
actor_layers: [fc1, fc2, fc3, fc4]
hidden_widths: [256, 256, 256]
state:
  - bearing
  - {part: distance, reciprocal: true, scale: 0.3, clip: [0, 1]}
  - {part: linear_speed, scale: 2}
  - {part: angular_speed, scale: 0.5}
  - {part: mirrored_bins, reciprocal: true, scale: 0.35, clip: [0, 1]}
bearing_scale: 0.31831

output: sigmoid
action: wheels
wheel_range_m_s: [0.05, 0.5]
track_m: 0.25
steering_sign: 1

# Fitted to the authors' first 100 paths, by benchmarks/spiking_ddpg.py --fit.
drive: limited
linear_acceleration_m_s2: 0.52
angular_acceleration_rad_s2: 4.33
drive_delay_s: 0.11

scan_type: LaserScan
bins: 18
bin_reduction: median
max_range_m: 40
lidar_blind_m: 0.15
lidar_height_m: 0.44
lidar_forward_m: 0
lidar_noise_m: 0.01

# A disc of 0.18 m, which collides when it touches.
robot_front_m: 0.18
robot_rear_m: 0.18
robot_width_m: 0.36
collision_rule: contact
goal_distance_m: 0.5
max_steps: 1000
