# The thesis's experiments at full size, for a cluster:
#   snakemake --cores all --profile slurm --configfile studies/thesis.yaml --config run=schedules_cifar10h
run: [calibration_clean, calibration_noise20, calibration_noise40, depth, depth_cifar100, angles,
      schedules_cifar10h, schedules_cifar100, transfer, noisy]

studies:
  # Temperature scaling by NLL and by Brier score against focal loss and label smoothing, in calibration.parquet.
  calibration_clean: &calibration
    data: cifar10
    ensembles:
      plain: &overconfident {model: resnet18, recipe: thesis, members: 10, holdout: 0.1, epochs: 350}
      focal: {<<: *overconfident, loss: focal}
      smoothed: {<<: *overconfident, loss: label_smoothing}
  calibration_noise20: {<<: *calibration, label_noise: 0.2}
  calibration_noise40: {<<: *calibration, label_noise: 0.4}

  # Prediction depth by neighbor count, holdout fraction and ensemble size. At 8:2 the smallest ensemble is 5, not 4.
  depth:
    data: cifar10h
    ensembles:
      resnet18: &member {model: resnet18, recipe: thesis, members: 64, epochs: 100}
      k300: {<<: *member, k: 300}
      halves: {<<: *member, holdout: 0.5}
      five: {<<: *member, members: 5}
      sixteen: {<<: *member, members: 16}

  depth_cifar100:
    data: cifar100
    ensembles:
      resnet18: *member
      k300: {<<: *member, k: 300}
      halves: {<<: *member, holdout: 0.5}
      vgg16: {<<: *member, model: vgg16}
      mlp: {<<: *member, model: mlp}

  # The angular gap of a cosine head, by class vector and by loss. The thesis gives no margins: these are their papers'.
  angles:
    data: cifar10h
    ensembles:
      cosine: &cosine {<<: *member, head: cosine, class_vectors: momentum, human_class_vectors: true}
      means: {<<: *cosine, class_vectors: mean}
      smoothed: {<<: *cosine, loss: label_smoothing}
      cosface: {<<: *cosine, cosface: 0.35}
      arcface: {<<: *cosine, arcface: 0.5}

  schedules_cifar10h:
    data: cifar10h
    ensembles: {resnet18: *member}
    curricula:
      fixed: {schedule: fixed, score: [human_share, forgetting, c_score]}
      paced: &grid
        schedule: [paced, class_balanced]
        shuffle: false
        score: [human_share, forgetting, c_score, prediction_depth_val, angular_gap]
        a: [0.2, 0.4, 0.6, 0.8]
        b: [0.2, 0.4, 0.6, 0.8]
      shuffled: {<<: *grid, schedule: paced, shuffle: true} # the thesis credits its gains to not shuffling
      long: {<<: *grid, schedule: paced, score: human_share, steps: 40000}
      self_paced: {<<: *grid, schedule: [self_paced, self_paced_curriculum], aging: [linear, geometric]}

  schedules_cifar100:
    data: cifar100
    ensembles: {resnet18: *member}
    curricula:
      fixed: {schedule: fixed, score: [forgetting, c_score]}
      paced:
        <<: *grid
        schedule: class_balanced
        score: &scores [forgetting, c_score, prediction_depth_val, angular_gap]
        order: [easy_first, hard_first]
        pacing: [linear, quad, root]
      baby_step:
        {schedule: baby_step, score: c_score, buckets: [20, 50], bucket_epochs: [1, 2, 3], a: [0, 0.3, 0.6], b: [0.6, 0.8, 1]}
      self_paced: {<<: *grid, schedule: self_paced_curriculum, score: *scores}
      sam: {schedule: sam, rho: [0.01, 0.05, 0.1, 0.2]}

  # A pretrained student whose architecture differs from the models that scored its data.
  transfer:
    data: cifar100
    ensembles: {resnet18: *member}
    curricula:
      efficientnet:
        model: timm/tf_efficientnetv2_b0.in1k
        size: 224
        lr: 0.001
        weight_decay: 0
        steps: 39000
        schedule: class_balanced
        score: c_score
        a: [0.1, 0.2, 0.3]
        b: [0.6, 0.7, 0.8]

  noisy:
    data: cifar10
    label_noise: 0.4
    ensembles: {resnet18: {<<: *member, members: 12}}
    curricula:
      depth: {schedule: class_balanced, score: depth_2d, a: [0.4, 0.8, 1.6], b: 0.5} # the thesis ran only a = 0.4
