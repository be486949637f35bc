"""Turns a report into sentences and tables, and prints them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rich.console import Console

from search.display import counted, percent, policy_text, printable, table_of, value_text
from search.record import SHARED
from search.report.contents import Report
from search.verdict.intervals import Interval
from search.verdict.judge import DATASET_WINNER, SEARCHED, Comparison, Difference, PolicyResult

MAX_GROUPS = 12
INTERVAL = "95% interval"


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


def conclusion(report: Report) -> Iterator[str]:
    """The sentences that state the recommended policy and how it compares with each baseline."""
    if not report.recommended:
        return
    best = report.named(report.recommended)
    assert best
    own = best.name == SEARCHED
    detail = policy_text(best.settings) if own and best.settings else ""
    detail = "each split's own winner" if own and best.settings is None else detail
    chosen = (
        "chosen on the validation set"
        if report.evaluation.holds_out
        else "selected on the reported images"
    )
    yield f"Recommended: {policy_title(best.name)}{f' ({detail})' if detail else ''}, {chosen}."
    measure = f" ({_objective(report)})" if best.objective else ""
    for baseline, gap in (best.objective or best).versus.items():
        yield f"On the {_part(report)} set{measure}, {_gain_text(baseline, gap, report.seeds)}."
    yield from _on_resolution(report, best)
    yield from _on_sharing(report)


def _gain_text(baseline: str, gap: Difference, seeds: int) -> str:
    """The gain over one baseline, its interval, and whether it is more than noise."""
    name = "the paper's settings" if baseline == "paper" else policy_title(baseline)
    points = f"{100 * abs(gap.difference):.1f} points"
    interval = f"({INTERVAL} {span(gap.interval, '+')})"
    if gap.beats:
        return f"it beats {name} by {points} {interval}"
    if gap.interval[1] < 0 and seeds > 1:
        return f"it is worse than {name} by {points} {interval}"
    direction = "gain over" if gap.difference >= 0 else "loss against"
    caveat = "which is within the noise" if seeds > 1 else "which may be noise with only one seed"
    return f"its {direction} {name} is {points}, {caveat} {interval}"


def _on_resolution(report: Report, best: PolicyResult) -> Iterator[str]:
    """If no difference is significant, says how large one could have gone undetected."""
    gaps = list((best.objective or best).versus.values())
    if (searched := report.named(SEARCHED)) and searched is not best:
        gaps.append((searched.objective or searched).versus[best.name])
    intervals = [gap.interval for gap in gaps]
    if not report.resolution or not gaps or any(low > 0 or high < 0 for low, high in intervals):
        return
    images = counted(report.resolution.images, f"{_part(report)} image")
    if report.resolution.difference >= 1:
        yield (
            f"With {images}, no difference of any size could have been detected, so this "
            "recommendation is a guess. Add shifted images."
        )
        return
    margin = min(high - low for low, high in intervals) / 2
    yield (
        f"With {images} and {counted(report.seeds, 'seed')}, a difference under about "
        f"{100 * margin:.1f} points cannot be detected, so the policies may still differ."
    )


def _on_sharing(report: Report) -> Iterator[str]:
    costs = {name: d.sharing_cost for name, d in report.datasets.items() if d.sharing_cost}
    shared = report.named(SEARCHED)
    if not costs or not shared:
        return
    policy = f" ({policy_text(shared.settings or {})})" * (report.recommended != SEARCHED)
    significant = [
        f"{name} {100 * cost.difference:.1f} points" for name, cost in costs.items() if cost.beats
    ]
    if significant:
        yield (
            f"Sharing the searched policy{policy} costs {', '.join(significant)}, "
            "compared with each dataset's own best policy."
        )
    else:
        yield f"No dataset's own best policy is measurably better than the shared one{policy}."


def policy_title(name: str) -> str:
    """A policy's name for use in a sentence, where "it beats none" would be misread."""
    return "flips only (none)" if name == "none" else name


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
    yield _leaderboard(report)


def _overview(report: Report) -> Grid:
    columns = [
        "policy",
        _part(report),
        INTERVAL,
        f"val {_objective(report)}".strip(),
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
    shown = 3 if not report.evaluation.holds_out and not _objective(report) else 5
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
        f"Paired differences in the objective ({_objective(report)}), points",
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
        f"Accuracy on {_part(report)} by {kind}, %",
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


def _part(report: Report) -> str:
    return "shifted" if not report.evaluation.holds_out else "test"


def _objective(report: Report) -> str:
    """Empty for plain accuracy."""
    parts = [report.metric] if report.metric != "accuracy" else []
    return ", ".join(parts + (["worst split"] if report.combine == "worst" else []))


def span(interval: Interval, sign: str = "") -> str:
    return f"{100 * interval[0]:{sign}.1f} to {100 * interval[1]:{sign}.1f}"


def _gap(gap: Difference) -> list[str]:
    return [f"{100 * gap.difference:+.1f}", span(gap.interval, "+"), "yes" if gap.beats else "no"]
