defaults:
  - _aucurriculum_train_
  - _self_

results_dir: results
experiment_id: default
progress_bar: false
save_train_outputs: false
save_dev_outputs: false
save_test_outputs: false

# Given on the command line. A seed also names its member's split.
iterations: ???
steps: ???
width: ???
seed: ???
batch_size: ???

hydra:
  sweeper:
    params:
      +learning_rate: 0.1
      dataset: Images
      model: CifarResNet
      optimizer: Momentum
      scheduler: Cosine
      augmentation: CropFlip
      curriculum: None
      curriculum/sampling: None
      curriculum/scoring: None
      curriculum/pacing: None
      curriculum.pacing.initial_size: 1
      curriculum.pacing.final_iteration: 0
