from deepcurl.pipeline.cache import load_or_compute_result
from deepcurl.utils.parquet import read_metadata, write_table


def test_result_survives_its_deletion_and_is_recomputed_for_another_key(tmp_path):
    path, computed_keys = tmp_path / "features.parquet", []

    def load_result(key):
        def write_result(cached_path):
            computed_keys.append(key)
            write_table(cached_path, {"value": [1]}, {"key": key})

        load_or_compute_result(path, key, write_result)
        return read_metadata(path)["key"]

    assert load_result("first") == "first"
    path.unlink()  # as Snakemake does before it runs a job
    assert load_result("first") == "first"
    assert load_result("second") == "second"
    assert computed_keys == ["first", "second"]
