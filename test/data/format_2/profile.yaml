collision_rule: either
goal_reward: 50
step_reward: 1.0e-6
progress_reward: -0.0
linear_range_m_s: [0, 1]
angular_range_rad_s: [-2, 2]
