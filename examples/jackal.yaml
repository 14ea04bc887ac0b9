# Clearpath's Jackal, as the BARN challenge runs it. See docs/barn.md.
footprint: [[-0.21, -0.165], [-0.21, 0.165], [0.21, 0.165], [0.21, -0.165]]  # move_base's, without its padding.
robot_height_m: 0.25

# The limits of the robot's own velocity controller.
drive: limited
drive_speed_limit: [2.0, 4.0]
linear_acceleration_m_s2: 20
angular_acceleration_rad_s2: 25

# A Hokuyo UST-10.
scan_type: LaserScan
lidar_forward_m: 0.055
lidar_height_m: 0.305
lidar_angles_rad: [-2.35619, 2.35619]
lidar_beams: 720
lidar_blind_m: 0.1
lidar_range_m: 30
lidar_noise_m: 0.001
