"""Turns a report into tables, and prints them below its sentences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rich.console import Console

from search.display import counted, percent, policy_text, printable, table_of, value_text
from search.record import SHARED
from search.report.contents import Report
from search.report.sentences import INTERVAL, conclusion, objective_name, part_name, span
from search.verdict.judge import DATASET_WINNER, SEARCHED, Comparison, Difference

MAX_GROUPS = 12


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells, for printing in any format."""

    name: str  # as in `augtune report --table`
    title: str
    columns: list[str]
    rows: list[list[str]]
    text: tuple[int, ...] = (0,)  # the columns that are not numbers


def print_report(report: Report, console: Console) -> None:
    console.print(printable(heading(report)), style="bold")
    for sentence in conclusion(report):
        console.print(printable(sentence))
    for grid in grids(report):
        console.print()
        print_grid(grid, console)
    if report.notes:
        console.print()
    for note in report.notes:
        console.print(f"Note: {printable(note)}")


def print_grid(grid: Grid, console: Console) -> None:
    console.print(printable(grid.title), style="bold")
    console.print(table_of(grid.columns, grid.rows, grid.text))


def heading(report: Report) -> str:
    title = "Verdict" if report.recommended else "No verdict yet"
    return f"{title} for {report.sweep}" + (f": {told}" if (told := size_text(report)) else "")


def size_text(report: Report) -> str:
    total = sum(report.trials.values())
    others = [f"{n:,} {status}" for status, n in report.trials.items() if status != "complete"]
    facts = (
        [counted(total, "trial") + (f" ({', '.join(others)})" if others else "")] if total else []
    )
    facts += [counted(report.seeds, "fresh seed")] if report.seeds else []
    facts += ["synthetic data"] if report.synthetic else []
    return ", ".join(facts)


def grids(report: Report) -> Iterator[Grid]:
    """The report's tables, most important first."""
    marked = " (selected on these images)" if not report.evaluation.holds_out else ""
    for grid in _grids(report):
        if grid.rows:
            yield replace(grid, title=grid.title + marked)


def side_by_side(reports: Sequence[Report]) -> Grid:
    """A row for each sweep's recommendation."""
    rows = []
    for report in reports:
        best = report.named(report.recommended)
        figures = [percent(best.test_accuracy), span(best.interval)] if best else ["-", "-"]
        data = ", ".join(report.dataset_splits) + (" (synthetic)" if report.synthetic else "")
        trials = str(sum(report.trials.values()))
        rows.append(
            [report.sweep, data, report.protocol, trials, report.recommended or "-", *figures]
        )
    columns = ["sweep", "data", "protocol", "trials", "recommended", "accuracy", INTERVAL]
    return Grid("sweeps", "Each sweep's recommendation, %", columns, rows, (0, 1, 2, 4))


def _grids(report: Report) -> Iterator[Grid]:
    if report.policies:
        yield _overview(report)
        yield from _differences(report)
    if len(report.datasets) > 1:
        yield _breakdown("dataset", report.datasets, report)
        yield _sharing(report)
    if len(report.splits) > max(1, len(report.datasets)):
        yield _breakdown("split", report.splits, report)
        yield _spread(report)
    searched = report.named(SEARCHED)
    if searched and searched.settings is None:
        winners = [(name, split.named(SEARCHED)) for name, split in report.splits.items()]
        rows = [[name, policy_text(w.settings or {})] for name, w in winners if w]
        yield Grid("winners", "Each split's winner", ["split", "policy"], rows, (0, 1))
    if not report.evaluation.holds_out:
        yield _groups(report)
    rows = [[p.name, p.split, percent(p.measured), percent(p.published)] for p in report.published]
    yield Grid(
        "published",
        "Measured and published accuracy, %",
        ["policy", "split", "measured", "published"],
        rows,
        (0, 1),
    )
    yield _race(report)
    if not report.starts or len(report.leaderboard) > 1:
        yield _leaderboard(report)


def _overview(report: Report) -> Grid:
    columns = [
        "policy",
        part_name(report),
        INTERVAL,
        f"val {objective_name(report)}".strip(),
        "in-domain",
    ]
    rows = [
        [
            p.name,
            percent(p.test_accuracy),
            span(p.interval),
            percent(p.val_score),
            percent(p.in_domain_accuracy),
        ]
        for p in report.policies
    ]
    shown = 3 if not report.evaluation.holds_out and not objective_name(report) else 5
    return Grid("accuracy", "Accuracy, %", columns[:shown], [row[:shown] for row in rows])


def _differences(report: Report) -> Iterator[Grid]:
    names = dict.fromkeys([SEARCHED, report.recommended])
    subjects = [policy for name in names if (policy := report.named(name))]
    columns = ["policy", "baseline", "difference", INTERVAL, "beats it"]
    rows = [[p.name, rival, *_gap(gap)] for p in subjects for rival, gap in p.versus.items()]
    yield Grid("differences", "Paired differences in accuracy, points", columns, rows, (0, 1))
    scored = [(p.name, p.objective) for p in subjects if p.objective]
    rows = [[name, rival, *_gap(gap)] for name, o in scored for rival, gap in o.versus.items()]
    yield Grid(
        "objective",
        f"Paired differences in the objective ({objective_name(report)}), points",
        columns,
        rows,
        (0, 1),
    )


def _breakdown(kind: str, comparisons: Mapping[str, Comparison], report: Report) -> Grid:
    names = [policy.name for policy in report.policies]
    rows = []
    for title, comparison in comparisons.items():
        figures = {policy.name: policy.test_accuracy for policy in comparison.policies}
        rows.append(
            [title, *(percent(figures.get(name)) for name in names), comparison.recommended or "-"]
        )
    columns = [kind, *names, "best on val"]
    return Grid(
        f"{kind}s",
        f"Accuracy on {part_name(report)} by {kind}, %",
        columns,
        rows,
        (0, len(columns) - 1),
    )


def _spread(report: Report) -> Grid:
    sizes = report.dataset_splits
    rows = [
        [name, p.name, str(len(sizes[name])), percent(p.test_accuracy), percent(p.split_deviation)]
        for name, dataset in report.datasets.items()
        for p in dataset.policies
        if p.split_deviation is not None
    ]
    columns = ["dataset", "policy", "splits", "mean", "standard deviation"]
    return Grid("spread", "Accuracy over each dataset's splits, %", columns, rows, (0, 1))


def _sharing(report: Report) -> Grid:
    rows = [
        [
            name,
            percent(shared.test_accuracy),
            percent(own.test_accuracy),
            *_gap(dataset.sharing_cost)[:2],
            "the shared one"
            if own.trial_id == shared.trial_id
            else f"trial {own.trial_id}: {policy_text(own.settings or {})}",
        ]
        for name, dataset in report.datasets.items()
        if (shared := dataset.named(SEARCHED)) and (own := dataset.named(DATASET_WINNER))
        if dataset.sharing_cost
    ]
    columns = ["dataset", "shared winner", "own winner", "cost", INTERVAL, "its own winner is"]
    title = "What sharing one policy costs: accuracy in %, cost in points"
    return Grid("sharing", title, columns, rows, (0, 5))


def _groups(report: Report) -> Grid:
    rows = [
        [name, group, *(percent((p.groups or {})[group]) for p in split.policies)]
        for name, split in report.splits.items()
        if split.policies and len(groups := split.policies[0].groups or {}) <= MAX_GROUPS
        if len(split.policies) == len(report.policies)
        for group in groups
    ]
    return Grid(
        "groups",
        "Accuracy by group, %",
        ["split", "group", *(p.name for p in report.policies)],
        rows,
        (0, 1),
    )


def _race(report: Report) -> Grid:
    rows = [
        [
            start.name,
            f"{start.images_per_second:,.1f}" if start.images_per_second else "-",
            percent(start.score),
            f"{start.val_images:,}" if start.val_images else "-",
            start.status + (f": {start.note}" if start.note and not start.has_left else ""),
        ]
        for start in report.starts
    ]
    columns = ["start", "images/s a worker", "val", "val images", "outcome"]
    return Grid("starts", "The race of the pre-trained networks, %", columns, rows, (0, 4))


def _leaderboard(report: Report) -> Grid:
    """The best trials or, with a verdict, the finalists.

    A finalist's search score is biased upwards by selection. Its score on fresh seeds shows by how
    much.
    """
    fresh = {(f.trial_id, f.scope): f.val_score for f in report.finalists}
    trials = [t for t in report.leaderboard if (t.trial_id, t.scope) in fresh or not fresh]
    keys = list(dict.fromkeys(key for trial in trials for key in trial.settings))
    rows = [
        [
            str(trial.trial_id) + ("" if trial.scope == SHARED else f" on {trial.scope}"),
            percent(trial.score),
            percent(fresh.get((trial.trial_id, trial.scope))),
            *(value_text(trial.settings.get(key, "-")) for key in keys),
        ]
        for trial in trials
    ]
    return Grid(
        "leaderboard", "Best trials on val, %", ["trial", "search", "fresh seeds", *keys], rows
    )


def _gap(gap: Difference) -> list[str]:
    return [f"{100 * gap.difference:+.1f}", span(gap.interval, "+"), "yes" if gap.beats else "no"]
