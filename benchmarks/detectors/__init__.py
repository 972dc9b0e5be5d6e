"""Duplicates, low-quality images and outliers planted in six domains, found by DeepCurl and by its peers."""
