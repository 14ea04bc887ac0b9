# Sourced by the other scripts: installs and builds whatever is missing, then enters the workspace.
# Everything goes under .build/, or VELODYNE_EVAL_BUILD. Messages go to standard error.
# With job_only set, it leaves out what only tests, benchmarks, Dask and training need.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=${VELODYNE_EVAL_BUILD:-$root/.build}
[[ $build == /* ]] || build=$PWD/$build
venv=$build/venv
requirements=src/velodyne_eval/requirements.py

say() { (echo "set-up: $*" >&2) || true; } # A pipe without a reader ends only the subshell.
fail() { say "$*"; exit 4; }
digest() { sha256sum | cut -c1-16; }

# Run a noisy command, and show its output only if it fails.
quietly() {
  "$@" >"$build/setup.log" 2>&1 </dev/null || { tail -n 40 "$build/setup.log" >&2; fail "failed: $*"; }
}

require_supported_python() {
  local version
  version=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  [[ $version =~ ^3\.([89]|[1-9][0-9])$ ]] ||
    fail "/usr/bin/python3, which ROS uses, is Python $version; expected 3.8 or later." \
      "Use Debian 12, or Ubuntu 20.04 with Noetic. Without ROS, run pip install . with a newer Python."
}

install_system_packages() {
  local wanted=(python3-venv g++ make cmake) tools=(git) missing=() as_root=() name
  if [ -d /opt/ros/noetic ]; then
    wanted+=(ros-noetic-{catkin,roslaunch,rospy,message-generation,std-srvs}
      ros-noetic-{gazebo,nav,sensor,tf2,visualization}-msgs)
    tools+=(ros-noetic-{rostest,rosbag,rosservice})
  else
    wanted+=(catkin rosbash rosout rospack-tools ros-message-generation ros-message-runtime
      libgeometry-msgs-dev libstd-msgs-dev ros-geometry-msgs ros-std-msgs
      python3-{roslaunch,rosmaster,rospy,rosparam,std-srvs}
      python3-{geometry,nav,rosgraph,sensor,tf2,visualization}-msgs)
    tools+=(librostest-dev python3-{rostest,rosbag,rosnode,rosservice,rostopic}
      chromium chromium-driver fonts-dejavu-core poppler-utils eslint node-{chalk,js-yaml,strip-ansi,text-table})
  fi
  [ -n "${job_only:-}" ] || wanted+=("${tools[@]}")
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

# Warn if pip's choice for this version of torch, or for the newest, is a CUDA build. Only the list of versions is fetched.
announce_cuda_torch() {
  local build_of
  build_of=$(venv_pip index versions torch 2>/dev/null | sed -n 's/^Available versions: //p' | tr -d ' ' | tr , '\n' |
    grep -E "^${1:-[0-9.]+}(\+|$)" | sed -n 1p || true)
  case $build_of in
    *+cu*) ;;
    *+*) return 0 ;;
    # A build without a label is for CUDA on x86-64, and from 2.11 on ARM too.
    *) [ "$(uname -m)" = x86_64 ] || dpkg --compare-versions "$build_of" ge 2.11 || return 0 ;;
  esac
  say "about to fetch torch${build_of:+ $build_of}, a CUDA build of about 3 GB. Only device:=cuda needs that."
  say "for the CPU build, about 200 MB, press Ctrl-C, set PIP_EXTRA_INDEX_URL to the CPU index that" \
    "PyTorch's \"Get Started\" page gives, and run this again"
}

venv_pip() { env -u PYTHONPATH "$venv/bin/python" -m pip "$@"; }

# ROS belongs to the system's Python, so the environment is made from that one and sees its packages, torch included.
install_python_packages() {
  local stamp needed=$venv/stamp-extras
  [ -z "${job_only:-}" ] || needed=$venv/stamp
  stamp=$({ cat "$root"/{setup.py,$requirements,scripts/setup.bash}; echo "$root"; readlink -f /usr/bin/python3; } | digest)
  [ "$(cat "$needed" 2>/dev/null)" != "$stamp" ] || return 0
  require_supported_python
  say "installing Python packages into $venv (a few minutes, once)"
  quietly /usr/bin/python3 -m venv --system-site-packages "$venv"
  local present torch extras=
  present=$("$venv/bin/python" -c 'import torch; print(torch.__version__.split("+")[0])' 2>/dev/null || true)
  torch=$present
  if "$venv/bin/python" -c 'import sys; sys.exit(sys.version_info >= (3, 10))'; then
    quietly venv_pip install --upgrade pip
  elif dpkg --compare-versions "$torch" lt 2.3; then  # None, or one too old for today's numpy.
    torch=2.13.0
  fi
  if [ -z "$present" ] || [ "$present" != "$torch" ]; then announce_cuda_torch "$torch"; fi
  if [ -z "${job_only:-}" ]; then
    extras=bags,benchmark,dask,onnx,test
    if dpkg --compare-versions "$torch" lt-nl 1.13; then
      say "leaving out Stable-Baselines3, which would replace your torch $torch"
    else
      extras+=,train
    fi
  fi
  # Only the dependencies are wanted: the package itself comes from the workspace, beside its generated messages.
  # pip writes in the folder that it installs from, and the clone may be read-only, so it gets an empty copy.
  local empty=$build/dependencies
  rm -rf "$empty"
  mkdir -p "$empty/${requirements%/*}"
  cp "$root"/{setup.py,package.xml,pyproject.toml} "$empty"
  cp "$root/$requirements" "$empty/$requirements"
  quietly venv_pip install "$empty${extras:+[$extras]}" ${torch:+"torch==$torch"}
  quietly venv_pip uninstall --yes velodyne_eval
  echo "$stamp" | tee "$venv/stamp" >"$needed"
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
  echo "$stamp" >"$workspace/stamp"
}

# The digest of every file that holds compiled code. An edit to one of them outdates all the kernels in the cache.
kernels_digest() {
  (cd "$root/src" && { find velodyne_eval/kernels -name '*.py'; grep -rlF --include='*.py' velodyne_eval.kernels .; } |
    sort | xargs cat | digest)
}

compile_kernels() {
  local stamp
  stamp=$(kernels_digest)
  [ "$(cat "$workspace/stamp-kernels" 2>/dev/null)" != "$stamp" ] || return 0
  say "compiling the simulator"
  quietly env -u PYTHONDONTWRITEBYTECODE "$workspace/devel/env.sh" "$venv/bin/python" -m velodyne_eval.ros.warm_up
  echo "$stamp" >"$workspace/stamp-kernels"
}

[ ! -x /usr/bin/python3 ] || require_supported_python
if [ -z "${ROS_DISTRO:-}" ] && [ -f /opt/ros/noetic/setup.bash ]; then source /opt/ros/noetic/setup.bash --extend; fi

# One workspace for each set of workspaces below it: with the user's Gazebo sourced, its gazebo_msgs is the one to use.
below=$(tr : '\n' <<<"${CMAKE_PREFIX_PATH:-}" | { grep -vF -e "$build/" || true; } | { grep . || true; } | digest)
workspace=$build/workspace-${below:0:8}

{ mkdir -p "$build" 2>/dev/null && [ -w "$build" ]; } ||
  fail "cannot write $build; set VELODYNE_EVAL_BUILD to a folder that you can write"
exec 9<"$build"
flock 9
install_system_packages
install_python_packages
build_workspace
compile_kernels
exec 9<&-

source "$workspace/devel/setup.bash" --extend
export PATH=$venv/bin:$PATH
export ROS_MASTER_URI=${ROS_MASTER_URI:-http://localhost:11311}
if [ -z "${ROS_IP:-}${ROS_HOSTNAME:-}" ] && [[ $ROS_MASTER_URI =~ ^http://(localhost|127\.) ]]; then
  export ROS_IP=127.0.0.1
fi
