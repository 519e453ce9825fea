# `python train.py --cfg job` prints every key, and docs/configuration.md explains each one.
defaults:
  - hiernn_defaults # those of the settings classes, so that Python has the same ones
  - _self_
  - data: default
  - model: base
  - trainer: default
  - task: default
  - experiment: null
  - ablation: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    name: train
  # To the microsecond, so that runs that start together do not share a folder.
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
