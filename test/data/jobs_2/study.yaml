episodes: 3
max_steps: 20
methods:
  Actor: {load_paths: files/a.pth}
  Rule: {policy: reactive, profile: {bins: 30, steering_sign: 1}}
  Plain: {policy: "plain.py:Policy"}
  Drives: {policy: "a/policy.py:Policy"}
  Parked: {policy: "b/policy.py:Policy"}
