id: Images
_target_: autrainer.datasets.BaseClassificationDataset
path: data/${seed}
features_subdir: default
index_column: file
target_column: label
file_type: npy
file_handler: autrainer.datasets.utils.NumpyFileHandler
criterion: autrainer.criterions.CrossEntropyLoss
metrics: [autrainer.metrics.Accuracy]
tracking_metric: autrainer.metrics.Accuracy
transform:
  type: image
  base:
    - autrainer.transforms.Normalize: # the PyTorch baseline's statistics, for pixels of 0 to 255
        mean: [124.95, 122.4, 114.75]
        std: [63.75, 61.2, 66.3]
