"""A synthetic backbone whose outputs can be verified, for tests of the embedding cache."""

import numpy as np

from deepcurl.models.embedding_cache import iterate_cached_layers


def list_cache_misses(image_numbers, backbone_key="net"):
    """Request `image_numbers` through the cache, assert that all values are correct, and return those computed."""
    image_numbers, misses = np.array(image_numbers), []
    expected = (image_numbers[:, None] + np.arange(2000)).astype(np.float16)

    def compute_layers(rows):
        misses.extend(image_numbers[rows].tolist())
        return {"a": expected[rows]}

    batches = iterate_cached_layers(backbone_key, list(map(str, image_numbers)), compute_layers)
    np.testing.assert_array_equal(np.concatenate([layers["a"] for layers in batches]), expected)
    return misses
