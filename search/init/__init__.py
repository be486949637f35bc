"""Writes a ready-to-run sweep file for a user's data."""

from search.init.draft import write_sweep_for
from search.init.from_data import sweep_for

__all__ = ["sweep_for", "write_sweep_for"]
