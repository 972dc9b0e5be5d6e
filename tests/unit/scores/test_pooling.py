import numpy as np
from scipy.special import softmax

from deepcurl.scores.pooling import Logits, pool_logits


def test_miscalibrated_independent_ensembles_pool_to_the_bayes_posterior():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=6000)
    # Under unit Gaussian noise, each view is its own exact logit, and their sum is that of both.
    views = [np.eye(3)[labels] + rng.normal(size=(6000, 3)) for _ in range(2)]
    ensembles = [Logits(scale * view[:5000], scale * view[5000:]) for scale, view in zip((5, 0.3), views, strict=True)]
    pooled = pool_logits(ensembles, labels[:5000])
    np.testing.assert_allclose(np.exp(pooled.new), softmax(sum(views)[5000:], 1), atol=0.04)


def test_row_is_missing_only_if_no_ensemble_held_it_out():
    labels = np.arange(20) % 2
    first, second = np.eye(2)[labels], np.eye(2)[labels]
    first[:2], second[1:3] = np.nan, np.nan
    pooled = pool_logits([Logits(first, np.eye(2)), Logits(second, np.eye(2))], labels)
    assert np.flatnonzero(np.isnan(pooled.held_out).any(1)).tolist() == [1]
    assert pooled.new.argmax(1).tolist() == [0, 1]
