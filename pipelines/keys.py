"""Cache keys and random seeds. Both hash names, so adding a setting changes no other seed."""

import hashlib
import json
from pathlib import Path


def key_of(*parts: object) -> str:
    """Sixteen hex digits that identify JSON-like `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seed_of(*parts: object) -> int:
    """A 31-bit seed, which torch, NumPy and Optuna all accept."""
    return int(key_of(*parts), 16) % 2**31


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
