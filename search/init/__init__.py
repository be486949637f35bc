"""Writes a ready-to-run sweep file for a user's data."""

from search.init.draft import write_sweep_for

__all__ = ["write_sweep_for"]
