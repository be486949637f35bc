"""The sweep file: its settings, search space and baselines, and how it is loaded and validated."""

from search.sweep.settings import Combine, Published, ResourceSettings, Sweep

__all__ = ["Combine", "Published", "ResourceSettings", "Sweep"]
