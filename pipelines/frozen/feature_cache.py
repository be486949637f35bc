"""One frozen network's embeddings, cached by image, so that any sweep on those images reuses them."""

from fnmatch import fnmatch

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from pipelines.keys import key_of
from pipelines.resources import Resources
from pipelines.storage import Location
from pipelines.storage.cache import build_once


class FeatureCache:
    """A folder of files that are never changed, so any number of workers can add to it at once."""

    def __init__(self, folder: Location, resources: Resources) -> None:
        self.folder, self.resources = folder, resources

    def add(self, ids: np.ndarray, features: np.ndarray) -> None:
        file = self.folder / f"{key_of(ids.tolist())}.safetensors"
        build_once(file, lambda draft: draft.write_bytes(save({"ids": ids, "features": features})))

    def holds(self, ids: np.ndarray) -> np.ndarray:
        held = [self._read(file, "ids") for file in self._files()]
        return np.isin(ids, np.concatenate([ids[:0], *held]))

    def features(self, ids: np.ndarray) -> np.ndarray:
        """Float32 ``(len(ids), D)``. Every one of `ids` must be in the cache."""
        found_ids, found = [], []
        for file in self._files():
            own = self._read(file, "ids")
            if (wanted := np.isin(own, ids)).any():
                found_ids.append(own[wanted])
                found.append(self._read(file, "features")[wanted])
        known, first = np.unique(np.concatenate(found_ids), return_index=True)
        if not np.isin(ids, known).all():
            raise FileNotFoundError(f"{self.folder} was emptied while a run was reading it")
        return np.concatenate(found)[first[np.searchsorted(known, ids)]]

    def _files(self) -> list[Location]:
        entries = self.folder.entries()
        return sorted(Location(e.path) for e in entries if fnmatch(e.name, "[!.]*.safetensors"))

    def _read(self, file: Location, name: str) -> np.ndarray:
        with safe_open(self.resources.local(file), "numpy") as content:
            return content.get_tensor(name)
