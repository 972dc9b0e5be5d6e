import numpy as np


def generate_images(labels, channels=1, seed=0):
    """Return 8 × 8 images: a pattern for each class under noise, whose strength differs from image to image."""
    rng = np.random.default_rng(seed)
    patterns = np.random.default_rng(99).uniform(60, 200, (max(labels) + 1, 8, 8, channels))
    noise = rng.normal(size=(len(labels), 8, 8, channels)) * rng.uniform(5, 60, (len(labels), 1, 1, 1))
    return (patterns[labels] + noise).clip(0, 255).astype(np.uint8)


def write_npz_dataset(path, labels, channels=1, seed=0, images=None):
    np.savez(path, images=generate_images(labels, channels, seed) if images is None else images, labels=labels)
    return str(path)
