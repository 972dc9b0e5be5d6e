"""Writing and reading `features.parquet`."""

import numpy as np
import pytest

from deepcurl.study import feature_store


@pytest.mark.parametrize("packed", [False, True])
def test_layers_round_trip_across_row_groups(tmp_path, monkeypatch, packed):
    monkeypatch.setattr(feature_store, "ROW_GROUP_BYTES", 300)
    path, rng = tmp_path / "features.parquet", np.random.default_rng(0)
    layers = {name: rng.normal(size=(50, width)).astype(np.float16) for name, width in [("a", 7), ("embedding", 3)]}
    chunks = ({name: values[start : start + 8] for name, values in layers.items()} for start in range(0, 50, 8))
    feature_store.write_features(path, np.arange(50), chunks, packed)
    assert feature_store.read_layer_names(path) == ["a"]
    for name, values in layers.items():
        assert (feature_store.read_layer(path, name) == values).all()
