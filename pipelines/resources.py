"""A job's share of the machine that it runs on."""

from dataclasses import dataclass
from pathlib import Path

from pipelines.storage import Location
from pipelines.storage.cache import local_path


@dataclass(frozen=True)
class Resources:
    """What a job may use of its worker, and how often it saves its progress."""

    threads: int = 1
    gpu_share: float = 0
    checkpoint_seconds: float = 300
    # The size limit of the node-local cache. It is set on a cluster, where files in a shared folder
    # are also copied to the node.
    node_cache_bytes: int | None = None

    def local(self, file: Location) -> Path:
        return local_path(file, self.node_cache_bytes)
