string model_name
geometry_msgs/Pose pose
geometry_msgs/Twist twist
string reference_frame
