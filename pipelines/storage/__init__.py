"""Files on this machine, on S3 or on GCS, and the cache that is built from them."""

from pipelines.storage.location import Entry, Location, State, is_remote, read_bytes, states_of

__all__ = ["Entry", "Location", "State", "is_remote", "read_bytes", "states_of"]
