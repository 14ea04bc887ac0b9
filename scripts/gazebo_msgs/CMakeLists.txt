cmake_minimum_required(VERSION 3.5)
project(gazebo_msgs)

find_package(catkin REQUIRED COMPONENTS geometry_msgs message_generation)
add_message_files(FILES ModelState.msg)
add_service_files(FILES DeleteModel.srv GetWorldProperties.srv SetModelState.srv SpawnModel.srv)
generate_messages(DEPENDENCIES geometry_msgs)
catkin_package(CATKIN_DEPENDS geometry_msgs message_runtime)
