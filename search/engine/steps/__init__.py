"""The steps of a sweep. A new one is a `Step` in a file of its own, and a line in `steps_of`."""

from search.engine.steps.race import RaceStep
from search.engine.steps.search import SearchStep
from search.engine.steps.search_from_start import SearchFromStart
from search.engine.steps.step import Step, StepContext
from search.engine.steps.verdict import VerdictStep

__all__ = ["Step", "StepContext", "steps_of"]


def steps_of(context: StepContext) -> list[Step]:
    """In the order in which they run."""
    if not context.inputs.sweep.starts:
        search = SearchStep(context)
        return [search, VerdictStep(context, search)]
    race = RaceStep(context)
    search = SearchFromStart(context, race)
    return [race, search, VerdictStep(context, search)]
