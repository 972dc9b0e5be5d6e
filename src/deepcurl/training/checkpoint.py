"""Save and load a training run's state, so that an interrupted job resumes."""

import os
import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from deepcurl.utils.files import write_file_atomically

DEFAULT_INTERVAL_SECONDS = 60


class Checkpoint:
    """The checkpoint file at `path`. `key` is the hash of everything that the run depends on."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key = path, key
        self._interval_seconds = float(os.environ.get("DEEPCURL_CHECKPOINT_SECONDS", DEFAULT_INTERVAL_SECONDS))
        self._last_save_time = time.monotonic()

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state on the CPU, or None if the file is missing, is truncated or has another key."""
        state = torch.load(self.path, map_location="cpu") if zipfile.is_zipfile(self.path) else None
        return state if state and state["key"] == self.key else None

    def is_due(self) -> bool:
        """Return whether `DEEPCURL_CHECKPOINT_SECONDS` have passed since the last save."""
        return time.monotonic() - self._last_save_time >= self._interval_seconds

    def save_state(self, state: dict[str, Any]) -> None:
        """Write `state` and the key atomically."""
        # With a Python file object, torch reports a full disk as an ordinary OSError.
        with write_file_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            torch.save({"key": self.key, **state}, file)
        self._last_save_time = time.monotonic()
