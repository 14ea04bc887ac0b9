"""A controller that knows nothing of this package. It steers by tf, on the simulated clock, and may misbehave."""

import math
import os
import signal
import sys

import rospy
from geometry_msgs.msg import PoseStamped, Twist
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

habit, frames, heard = sys.argv[1], {}, {}
rospy.set_param("/use_sim_time", True)
rospy.init_node("controller")
commands = rospy.Publisher("/cmd_vel", Twist, queue_size=1, tcp_nodelay=True)
rospy.Subscriber("/move_base_simple/goal", PoseStamped, lambda goal: heard.update(goal=goal))
rospy.Subscriber("/scan", LaserScan, lambda scan: heard.update(scan=scan))
rospy.Subscriber("/tf", TFMessage, lambda tf: frames.update({each.child_frame_id: each for each in tf.transforms}))
rate, sent = rospy.Rate(5 if habit == "slow" else 10), 0
while habit != "mute" or not rospy.is_shutdown():
    rate.sleep()
    if habit == "mute" or len(heard) < 2 or not {heard["scan"].header.frame_id, "odom", "base_link"} <= set(frames):
        continue
    goal, base, twist = heard["goal"].pose.position, frames["base_link"].transform, Twist()
    wanted = math.atan2(goal.y - base.translation.y, goal.x - base.translation.x)
    error = math.remainder(wanted - 2 * math.atan2(base.rotation.z, base.rotation.w), math.tau)
    twist.linear.x, twist.angular.z = 2.0 if habit == "slow" else 0.5, max(-1, min(1, 2 * error))
    sent += 1
    if sent > 15 and habit == "dies":
        os._exit(1)
    if sent > 15 and habit == "freezes":
        os.kill(os.getpid(), signal.SIGSTOP)
    if habit == "slow":
        twist.linear.y = 0.1
    if sent <= 15 or habit != "hangs":
        commands.publish(twist)
