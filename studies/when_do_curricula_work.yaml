# The experiments of Wu, Dyer and Neyshabur, "When do curricula work?" (2021), at full size, for a cluster:
#   snakemake --cores all --profile slurm --configfile studies/when_do_curricula_work.yaml --config run=short_budget
# To add the study food101n, put that set's images in food101n/, one directory per class, with Food-101's class names.
run: [architectures, standard, standard_cifar10, short_budget, noisy_labels, food101]

studies:
  # Are examples learned in the same order by different architectures and optimizers? See correlations.parquet.
  architectures:
    data: cifar10
    ensembles:
      resnet50: &scorer {model: resnet50, recipe: thesis, members: 10, epochs: 100}
      resnet18: {<<: *scorer, model: resnet18}
      vgg16: {<<: *scorer, model: vgg16}
      mlp: {<<: *scorer, model: mlp}
      adamw: {<<: *scorer, optimizer: adamw}

  standard: &standard
    data: cifar100
    ensembles: {resnet50: *scorer}
    curricula:
      paced: &grid  # 540 cells, 100 epochs each
        score: c_score
        order: [easy_first, hard_first, random]
        pacing: [linear, quad, root, exp, log, step]
        a: [0.01, 0.1, 0.2, 0.4, 0.8, 1.6]
        b: [0.0025, 0.1, 0.2, 0.4, 0.8]
        steps: 39000

  standard_cifar10:
    <<: *standard
    data: cifar10
    curricula:
      paced: {<<: *grid, score: [c_score, train_loss, learned_epoch]}

  short_budget:
    <<: *standard
    curricula:
      paced: {<<: *grid, steps: [390, 1950, 19500]}  # 1, 5 and 50 epochs

  noisy_labels: {<<: *standard, label_noise: 0.4}

  food101: &food
    data: food101
    ensembles:
      resnet50: {<<: *scorer, model: timm/resnet50.a1_in1k, pretrained: false, optimizer: sgd, lr: 0.1, size: 160}
    curricula:
      paced: {<<: *grid, optimizer: sgd, lr: 0.1, steps: [590, 2950, 29500, 59000]}  # 1 to 100 epochs of Food-101

  food101n: {<<: *food, data: food101n/, test: food101}
