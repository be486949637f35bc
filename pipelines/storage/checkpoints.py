"""Writes and reads the checkpoint from which an interrupted job continues."""

import io
import time
from collections.abc import Callable
from typing import Any

import torch

from pipelines.storage.cache import writing
from pipelines.storage.location import Location


class Checkpoint:
    """A checkpoint of tensors and plain Python values, written at most once every `seconds`."""

    def __init__(self, file: Location, seconds: float) -> None:
        self.file, self.seconds, self.saved_at = file, seconds, time.monotonic()

    def read(self) -> dict[str, Any]:
        """The saved content, or an empty dict if there is no checkpoint."""
        if not self.file.exists():
            return {}
        return torch.load(io.BytesIO(self.file.read_bytes()), "cpu", weights_only=True)

    def write_if_due(self, content: Callable[[], dict[str, Any]]) -> None:
        if time.monotonic() - self.saved_at >= self.seconds:
            with writing(self.file) as draft, draft.open("wb") as stream:
                torch.save(content(), stream)
            self.saved_at = time.monotonic()
