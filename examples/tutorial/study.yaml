episodes: 500
worlds: [reference-v1, clutter-v1]
conditions:
  clean: {}
  late: {disturb_delay_steps: 3}
methods:
  Mine: {load_paths: [seed*.pth], profile: policy.yaml}
  Demo: {policy: demo}
  DWA: {policy: dwa}
