"""The figures, each written once for both the HTML report and the dashboard."""

from collections.abc import Callable, Iterable, Iterator

from search.figures import mistakes, outcome, papers, parameters, training
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel

Drawing = Callable[[Findings, Filters], Iterable[Panel]]

# A new figure is a function that yields its panels, or none where it does not apply, and its name here.
SECTIONS: dict[str, list[Drawing]] = {
    "Verdict": [outcome.accuracies, outcome.differences],
    "Search": [outcome.progress, parameters.importance, parameters.effects],
    "Trials": [parameters.parallel_coordinates, training.learning_curves],
    "Splits": [papers.depth, papers.mixing, papers.layers, papers.translation, papers.groups],
    "Mistakes": [mistakes.confusion, mistakes.misclassified],
}


def panels_of(section: str, findings: Findings, filters: Filters) -> Iterator[Panel]:
    for drawing in SECTIONS[section]:
        yield from drawing(findings, filters)


__all__ = ["SECTIONS", "Filters", "Findings", "Panel", "panels_of"]
