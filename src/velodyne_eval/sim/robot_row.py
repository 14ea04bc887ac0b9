"""The columns of the row of numbers that holds one built-in robot."""

X, Y, YAW = range(3)
SPEED, YAW_RATE = range(3, 5)  # The body's.
# Only the plugin's drive has wheels.
LEFT, RIGHT = range(5, 7)  # The wheels' speeds.
LEFT_SETPOINT, RIGHT_SETPOINT = range(7, 9)  # Where the wheels' ramp has got to.
LEFT_TARGET, RIGHT_TARGET = range(9, 11)  # The wheels' speeds that the command asks for.
ROOM = 11  # How far it can surely move without touching an obstacle.
TIME = 12
MOVER_ROOM = 13  # The gap to the nearest mover, at the least.
MOVER_SPEED = 14  # The speed of the fastest mover.
CONTACT = 15  # Whether it has touched anything.
CONTACT_X, CONTACT_Y, CONTACT_YAW, CONTACT_TIME = range(16, 20)  # The pose and time at which it first did.
# Only the limited drive goes on from here, with the linear and angular command of each recent tick, the newest first.
DELAYED = 20
