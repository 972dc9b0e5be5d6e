import os
from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from deepcurl.data.export.file_names import PathAllocator, confine_path, sanitize_file_name


@given(st.lists(st.tuples(st.text("aA./\\\0", max_size=4), st.text("aA._/2", min_size=1, max_size=6)), max_size=12))
def test_any_labels_and_names_give_distinct_paths_inside_the_export(pairs):
    allocator = PathAllocator()
    files = [(label, name) for label, name in pairs if PurePosixPath(os.path.normpath(name)).name not in ("", "..")]
    paths = [
        PurePosixPath(allocator.allocate_path(f"{sanitize_file_name(label)}/{confine_path(name)}").lower())
        for label, name in files
    ]
    assert len(set(paths)) == len(paths)
    assert not any(path.is_absolute() or ".." in path.parts or set(path.parents) & set(paths) for path in paths)
