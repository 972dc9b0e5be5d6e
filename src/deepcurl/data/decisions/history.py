"""The dataset versions that a study has scored. They determine which example an id referred to at a given time."""

from dataclasses import asdict, dataclass
from pathlib import Path

from deepcurl.data.decisions.examples import DatasetKey, ExampleIndex
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import is_complete_file, read_json, write_json
from deepcurl.utils.parquet import read_arrays, write_table

MAX_VERSIONS = 10


def get_modification_time(path: Path) -> int:
    """Return the modification time of `path` in milliseconds since the epoch, the unit of all decision times."""
    return path.stat().st_mtime_ns // 1_000_000


@dataclass(frozen=True)
class DatasetVersion:
    """One entry of the history. Its fields are stored in `index.json`."""

    key: DatasetKey
    scored_at: int  # when it was first scored
    renumbered_at: int  # `scored_at` of the last version, up to this one, in which a row number changed; else 0


class DatasetHistory:
    """`versions` has the last `MAX_VERSIONS` scored versions, oldest first."""

    def __init__(self, paths: StudyPaths) -> None:
        self._directory = paths.state / "dataset_versions"
        self._index_path = self._directory / "index.json"
        self._loaded: dict[DatasetKey, ExampleIndex] = {}
        entries = read_json(self._index_path) if is_complete_file(self._index_path) else []
        versions = [DatasetVersion(**entry | {"key": DatasetKey(*entry["key"])}) for entry in entries]
        self.versions = [version for version in versions if is_complete_file(self._get_path(version.key))]

    def _get_path(self, key: DatasetKey) -> Path:
        return self._directory / f"{key}.parquet"

    def __contains__(self, key: DatasetKey) -> bool:
        return any(version.key == key for version in self.versions)

    def load_examples(self, key: DatasetKey) -> ExampleIndex:
        if key not in self._loaded:
            columns = read_arrays(self._get_path(key))
            ids, labels, content_hashes = (columns[name].tolist() for name in ("id", "label", "content_hash"))
            self._loaded[key] = ExampleIndex(ids, labels, content_hashes, key.image_size)
        return self._loaded[key]

    def add_version(self, examples: ExampleIndex, scored_at: int) -> None:
        """Record `examples` as the latest version, unless it already is."""
        previous = self.versions[-1] if self.versions else None
        if previous and previous.key == examples.key:
            return
        renumbered_at = previous.renumbered_at if previous else 0
        if previous and _is_renumbered(self.load_examples(previous.key), examples):
            renumbered_at = scored_at
        self.versions = [*self.versions, DatasetVersion(examples.key, scored_at, renumbered_at)][-MAX_VERSIONS:]
        columns = {"id": examples.ids, "label": examples.labels, "content_hash": examples.content_hashes}
        write_table(self._get_path(examples.key), columns)
        write_json(self._index_path, [asdict(version) for version in self.versions])
        for path in set(self._directory.glob("*.parquet")) - {self._get_path(version.key) for version in self.versions}:
            path.unlink()


def _is_renumbered(before: ExampleIndex, after: ExampleIndex) -> bool:
    """Return whether an example of `before` has another row number in `after`."""
    if not after.has_numeric_ids:
        return False
    hashes_by_id = dict(zip(after.ids, after.content_hashes, strict=True))
    remaining_hashes = set(after.content_hashes)
    return any(
        content_hash in remaining_hashes and hashes_by_id.get(example_id) != content_hash
        for example_id, content_hash in zip(before.ids, before.content_hashes, strict=True)
    )
