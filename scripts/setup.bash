# Sourced by the other scripts: installs and builds whatever is missing, then enters the workspace.
# Everything goes under .build/, or VELODYNE_EVAL_BUILD. Messages go to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=${VELODYNE_EVAL_BUILD:-$root/.build}
venv=$build/venv

say() { echo "set-up: $*" >&2; }
fail() { say "$*"; exit 4; }
digest() { sha256sum | cut -c1-16; }

# Run a noisy command, and show its output only if it fails.
quietly() {
  "$@" >"$build/setup.log" 2>&1 </dev/null || { tail -n 40 "$build/setup.log" >&2; fail "failed: $*"; }
}

install_system_packages() {
  local wanted=(python3-venv g++ make cmake git) missing=() as_root=() name
  if [ -d /opt/ros/noetic ]; then
    for name in catkin roslaunch rospy rostest rosbag rosservice message-generation gazebo-msgs nav-msgs \
      sensor-msgs std-srvs tf2-msgs visualization-msgs; do wanted+=("ros-noetic-$name"); done
  else
    wanted+=(catkin rosbash rosout rospack-tools ros-message-generation ros-message-runtime librostest-dev
      libgeometry-msgs-dev libstd-msgs-dev ros-geometry-msgs ros-std-msgs)
    for name in roslaunch rosmaster rospy rostest rosbag rosnode rosparam rosservice rostopic geometry-msgs nav-msgs \
      rosgraph-msgs sensor-msgs std-srvs tf2-msgs visualization-msgs; do wanted+=("python3-$name"); done
  fi
  if [ -n "${wants_rviz:-}" ] && [ -d /opt/ros/noetic ]; then wanted+=(ros-noetic-rviz)
  elif [ -n "${wants_rviz:-}" ]; then wanted+=(rviz); fi
  command -v dpkg-query >/dev/null || fail "this needs Debian 12, or Ubuntu 20.04 with Noetic. Without ROS: pip install ."
  local present
  present=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "${wanted[@]}" 2>/dev/null || true)
  for name in "${wanted[@]}"; do [[ $'\n'$present$'\n' == *$'\n'"installed $name"$'\n'* ]] || missing+=("$name"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing ${missing[*]}"
  if [ "$(id -u)" != 0 ]; then
    sudo -v >&2 || fail "as root, run: apt-get install --no-install-recommends ${missing[*]}"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update >"$build/setup.log" 2>&1 </dev/null || say "apt-get update failed; trying anyway"
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "${missing[@]}"
}

# ROS belongs to the system's Python, so the environment is made from that one and sees its packages, torch included.
install_python_packages() {
  local stamp
  stamp=$({ cat "$root/setup.py" "$root/scripts/setup.bash"; echo "$root"; readlink -f /usr/bin/python3; } | digest)
  [ "$(cat "$venv/stamp" 2>/dev/null)" != "$stamp" ] || return 0
  say "installing Python packages into $venv (a few minutes, once)"
  quietly /usr/bin/python3 -m venv --system-site-packages "$venv"
  local pip=(env -u PYTHONPATH "$venv/bin/python" -m pip install)
  local torch extras=benchmark,dask,test
  torch=$("$venv/bin/python" -c 'import torch; print(torch.__version__.split("+")[0])' 2>/dev/null || true)
  if "$venv/bin/python" -c 'import sys; sys.exit(sys.version_info >= (3, 10))'; then
    quietly "${pip[@]}" --upgrade pip
  elif dpkg --compare-versions "$torch" lt 2.3; then  # None, or one too old for today's numpy.
    torch=2.13.0
  fi
  if dpkg --compare-versions "$torch" lt-nl 1.13; then
    say "leaving out Stable-Baselines3, which would replace your torch $torch"
  else
    extras+=,train
  fi
  # Only the dependencies stay: the package itself comes from the workspace, beside its generated messages.
  quietly "${pip[@]}" --editable "$root[$extras]" ${torch:+"torch==$torch"}
  quietly "$venv/bin/python" -m pip uninstall --yes velodyne_eval
  rm -rf "$root"/src/*.egg-info
  echo "$stamp" >"$venv/stamp"
}

build_workspace() {
  local stamp
  stamp=$(cd "$root" && cat CMakeLists.txt package.xml "$venv/stamp" msg/* srv/* scripts/gazebo_msgs/*/* | digest)
  [ "$(cat "$workspace/stamp" 2>/dev/null)" != "$stamp" ] || return 0
  say "building the catkin workspace in $workspace"
  rm -rf "$workspace"
  mkdir -p "$workspace/src"
  ln -s "$root" "$workspace/src/velodyne_eval"
  "$venv/bin/python" -c 'import gazebo_msgs.srv' 2>/dev/null || ln -s "$root/scripts/gazebo_msgs" "$workspace/src/"
  quietly env PATH="/usr/bin:$PATH" catkin_make -C "$workspace" \
    -DPYTHON_EXECUTABLE="$venv/bin/python" -DSETUPTOOLS_DEB_LAYOUT=OFF
  say "compiling the simulator"
  quietly "$workspace/devel/env.sh" "$venv/bin/python" -m velodyne_eval.ros.warm_up
  echo "$stamp" >"$workspace/stamp"
}

if [ -z "${ROS_DISTRO:-}" ] && [ -f /opt/ros/noetic/setup.bash ]; then source /opt/ros/noetic/setup.bash --extend; fi

# One workspace for each set of workspaces below it: with the user's Gazebo sourced, its gazebo_msgs is the one to use.
below=$(tr : '\n' <<<"${CMAKE_PREFIX_PATH:-}" | { grep -vF -e "$build/" || true; } | { grep . || true; } | digest)
workspace=$build/workspace-${below:0:8}

mkdir -p "$build" || fail "cannot write $build; set VELODYNE_EVAL_BUILD to a folder that you can write"
exec 9<"$build"
flock 9
install_system_packages
install_python_packages
build_workspace
exec 9<&-

source "$workspace/devel/setup.bash" --extend
export PATH=$venv/bin:$PATH
export ROS_MASTER_URI=${ROS_MASTER_URI:-http://localhost:11311}
if [ -z "${ROS_IP:-}${ROS_HOSTNAME:-}" ] && [[ $ROS_MASTER_URI =~ ^http://(localhost|127\.) ]]; then
  export ROS_IP=127.0.0.1
fi
