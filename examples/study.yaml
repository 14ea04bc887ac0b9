# velodyne-eval study examples/study.yaml --output runs/study
episodes: 200
worlds: [reference-v1, clutter-v1, movers-v1]
conditions:
  clean: {}
  noisy: {disturb_noise_m: 0.1}
  very noisy: {disturb_noise_m: 0.3}
  late: {disturb_delay_steps: 3}
methods:
  Demo: {policy: demo}  # For your own: {load_paths: [seed0/actor.pth, seed1/actor.pth]}
  DWA: {policy: dwa}
  Reactive: {policy: reactive}
