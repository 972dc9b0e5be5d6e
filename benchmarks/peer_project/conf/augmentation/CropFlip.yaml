id: CropFlip
_target_: autrainer.augmentations.AugmentationPipeline
generator_seed: ${seed}
pipeline:
  - autrainer.augmentations.TorchvisionAugmentation: {name: RandomCrop, size: 32, padding: 4}
  - autrainer.augmentations.TorchvisionAugmentation: {name: RandomHorizontalFlip, p: 0.5}
