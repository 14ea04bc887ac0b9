cmake_minimum_required(VERSION 3.5)
project(velodyne_eval)

find_package(catkin REQUIRED COMPONENTS message_generation)

catkin_python_setup()

add_message_files(FILES Check.msg EpisodeResult.msg Readiness.msg RunStatus.msg)
add_service_files(FILES Recorded.srv)
generate_messages()

catkin_package(CATKIN_DEPENDS message_runtime)

catkin_install_python(
  PROGRAMS nodes/drive nodes/evaluator nodes/readiness_checker nodes/recorder nodes/simulator
  DESTINATION ${CATKIN_PACKAGE_BIN_DESTINATION}
)
# catkin makes no console scripts in a devel space, so both spaces get the command from here.
catkin_install_python(PROGRAMS scripts/velodyne-eval DESTINATION ${CATKIN_GLOBAL_BIN_DESTINATION})
install(DIRECTORY config launch DESTINATION ${CATKIN_PACKAGE_SHARE_DESTINATION})

if(CATKIN_ENABLE_TESTING)
  find_package(rostest QUIET)
  if(rostest_FOUND)
    file(GLOB suites RELATIVE ${PROJECT_SOURCE_DIR} test/ros/*.test)
    foreach(suite ${suites})
      add_rostest(${suite})
    endforeach()
  endif()
endif()
