"""The race, which chooses the pre-trained network and how many images there is time for."""

from search.engine.steps.race.step import RaceStep

__all__ = ["RaceStep"]
