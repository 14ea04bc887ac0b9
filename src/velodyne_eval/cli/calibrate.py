"""`velodyne-eval calibrate`."""

import argparse
from pathlib import Path

from velodyne_eval.calibration.topics import NO_TOPIC, TopicNames
from velodyne_eval.cli.common import show
from velodyne_eval.errors import ExitCode
from velodyne_eval.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Name a topic only if the bag has several of its type. A page and a figure are put beside FILE."
    parser.add_argument("bag", type=Path, metavar="BAG", help="A ROS 1 .bag file, or a ROS 2 bag's folder")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="The robot's profile, to write")
    parser.add_argument("--force", action="store_true", help="Replace FILE, its page and its figure")
    parser.add_argument("--cmd-vel-topic", metavar="TOPIC", help="The commands: Twist or TwistStamped")
    parser.add_argument("--odom-topic", metavar="TOPIC", help="The odometry")
    parser.add_argument("--scan-topic", metavar="TOPIC", help=f"The lidar: LaserScan or PointCloud2; or {NO_TOPIC}")


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.jobs.calibrate import calibrate

    topics = TopicNames(arguments.cmd_vel_topic, arguments.odom_topic, arguments.scan_topic)
    written = calibrate(arguments.bag, arguments.output, topics, arguments.force)
    show(written.document, arguments)
    if not arguments.json:
        print(printable(f"Wrote {', '.join(map(str, written.paths))}"))
    return ExitCode.OK
