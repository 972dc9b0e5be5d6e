"""The default output directory of `deepcurl score`."""

from deepcurl.paths import StudyPaths
from deepcurl.study.output_directory import get_default_output_directory, record_study_source


def test_datasets_with_the_same_name_get_separate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = ["pets/train", "plants/train", "old/plants/train", "pets/../pets/train", "old/plants/train"]
    directories = []
    for source in sources:
        directories.append(get_default_output_directory(source))
        record_study_source(StudyPaths(directories[-1]), source)
    assert [directory.name for directory in directories] == ["train", "plants_train", "train_2", "train", "train_2"]
