# DeepCurl's settings. Run them with `deepcurl run`, or on a cluster with `deepcurl run --profile slurm`.
# Paths are relative to this directory. A changed setting reruns only what depends on it.
run: [mine]                    # the studies to build
results: results

studies:
  mine:
    # One directory per class, a CSV of `path` and `label`, Parquet, .npz or IDX; or a built-in dataset:
    # digits, mnist, fashion_mnist, cifar10, cifar10h, cifar100, food101.
    data: digits
    # test: photos_test/       # curricula need it; built-in datasets include one
    # human: votes.csv         # counts (.npy), or one row per vote (.csv)
    # annotations: labels.csv  # id, annotator and label, to combine into a consensus
    # extra_scores: mine.csv   # `id` and your own scores, to correlate and to order by
    # limit: 2000              # a seeded, stratified sample
    # label_noise: 0.2         # flip this fraction of the labels
    seed: 0

    ensembles:
      # From scratch: resnet18, resnet50, vgg16 or mlp. The thesis has width 64, 64 members and 100 epochs.
      resnet18: {model: resnet18, width: 8, members: 5, epochs: 10, holdout: 0.2}
      # A frozen pretrained backbone runs once for all its members. Dissimilar models add the most.
      # dino: {model: timm/vit_small_patch14_dinov2.lvd142m, frozen: true, members: 10}

    # curricula:
    #   paced:                 # a list in any field spans a grid; i.i.d. and the random order always run too
    #     score: difficulty
    #     schedule: paced
    #     a: [0.4, 0.8]        # all examples are included after this fraction of the steps
    #     b: 0.2               # the fraction of the examples at the start
    #     steps: 500
    #     seeds: 3
