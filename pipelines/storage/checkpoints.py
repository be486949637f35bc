"""Writes and reads the checkpoint from which an interrupted job continues."""

import io
import time
from collections.abc import Callable
from typing import Any

import torch

from pipelines.storage.cache import writing
from pipelines.storage.location import Location


class Checkpoint:
    """Its content is tensors and plain Python values. It is written at most every `seconds`."""

    def __init__(self, file: Location, seconds: float) -> None:
        self.file, self.seconds, self.saved_at = file, seconds, time.monotonic()

    def read(self) -> dict[str, Any]:
        """Empty if there is none."""
        if not self.file.exists():
            return {}
        return torch.load(io.BytesIO(self.file.read_bytes()), "cpu", weights_only=True)

    def write_if_due(self, content: Callable[[], dict[str, Any]]) -> None:
        if time.monotonic() - self.saved_at >= self.seconds:
            with writing(self.file) as draft, draft.open("wb") as stream:
                torch.save(content(), stream)
            self.saved_at = time.monotonic()
