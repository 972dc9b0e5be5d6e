# docs/configuration.md explains every key.
run: [digits]
results: results

studies:
  # scikit-learn's 8 × 8 digits: offline, and quick on a laptop.
  digits:
    data: digits
    ensembles:
      resnet18: {model: resnet18, width: 8, members: 10, epochs: 8}
    curricula:
      depth:
        score: prediction_depth_val
        schedule: paced
        order: [easy_first, hard_first, random]
        a: 0.8
        b: 0.2
        steps: 80

  # The thesis's studies at full size, for a cluster: snakemake --cores all --profile slurm --config run=cifar100
  cifar10h:
    data: cifar10h
    ensembles:
      resnet18: {model: resnet18, width: 64, members: 64, epochs: 100, holdout: 0.2, recipe: thesis}
    curricula:
      paced:
        score: [human_share, forgetting, c_score, prediction_depth_val, angular_gap]
        schedule: class_balanced
        a: [0.2, 0.4, 0.8]
        b: [0.2, 0.4, 0.8]
        steps: 20000

  cifar100:
    data: cifar100
    ensembles:
      resnet18: {model: resnet18, width: 64, members: 64, epochs: 100, holdout: 0.2, recipe: thesis}
    curricula:
      paced:
        score: [forgetting, c_score, prediction_depth_val, angular_gap]
        schedule: class_balanced
        a: [0.2, 0.4, 0.8]
        b: [0.2, 0.4, 0.8]
        steps: 20000
