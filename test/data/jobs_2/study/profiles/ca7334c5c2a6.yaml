bins: 30
steering_sign: 1
