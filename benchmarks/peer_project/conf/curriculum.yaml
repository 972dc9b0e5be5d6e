defaults:
  - _aucurriculum_score_
  - _self_

results_dir: results
experiment_id: default
progress_bar: false
correlation: null

# Given on the command line.
runs: ???
embedding_size: ???

hydra:
  sweeper:
    params:
      curriculum/scoring: CELoss,FirstIteration,PredictionDepth
