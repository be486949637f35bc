"""The sections of a run's settings, each with its own defaults, conflicts and effects."""
