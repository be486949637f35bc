"""The verdict with its intervals, and the best score against the compute spent."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go

from search.display import duration_unit
from search.figures import panel
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel, label
from search.record import SHARED
from search.report.sentences import policy_title
from search.verdict.intervals import Interval
from search.verdict.judge import SEARCHED, Comparison

# A row of a plot of intervals: its label, value, interval and colour.
Line = tuple[str, float, Interval, str]


def accuracies(findings: Findings, filters: Filters) -> Iterator[Panel]:
    comparison = _comparison(findings, filters)
    lines = [
        (f"<b>{_name(p.name)}</b>", p.test_accuracy, p.interval, panel.ACCENT)
        if p.name == comparison.recommended
        else (_name(p.name), p.test_accuracy, p.interval, panel.MUTED)
        for p in comparison.policies
    ]
    if lines:
        seen = "that were also used to select it" if findings.paper else "that the search never saw"
        yield Panel(
            "Accuracy on shifted images" + (f": {filters.split}" if filters.split else ""),
            f"Each policy, trained again and scored on images {seen}. Bars are 95% intervals. "
            "The blue one did best on the validation set.",
            _intervals(lines, findings.accuracy_title, ".1f"),
        )


def differences(findings: Findings, filters: Filters) -> Iterator[Panel]:
    comparison = _comparison(findings, filters)
    subject = comparison.named(comparison.recommended)
    if subject and not subject.versus:
        subject = comparison.named(SEARCHED)
    if not subject or not subject.versus:
        return
    lines = []
    for rival, gap in subject.versus.items():
        worse = gap.interval[1] < 0 and findings.report.seeds > 1
        colour = panel.GOOD if gap.beats else panel.BAD if worse else panel.MUTED
        lines.append((f"over {_name(rival)}", gap.difference, gap.interval, colour))
    figure = _intervals(lines, "difference in accuracy, points", "+.1f")
    figure.update_xaxes(zeroline=True, zerolinecolor=panel.INK, rangemode="tozero")
    yield Panel(
        "Is the gain real?",
        f"What the {subject.name} policy gains on the same images and seeds. "
        "It beats a baseline only if the whole bar is above zero.",
        figure,
    )


def progress(findings: Findings, filters: Filters) -> Iterator[Panel]:
    trials = findings.scored(filters)
    if trials.empty:
        return
    unit, seconds = duration_unit(end := findings.all_trials["spent"].max())
    figure = panel.blank(f"compute spent, {unit}", findings.score_title)
    drawn = panel.subsample(trials).index
    for at, (scope, own) in enumerate(trials.groupby("scope")):
        shown, colour = own[own.index.isin(drawn)], panel.colour(at)
        figure.add_scatter(
            x=shown["spent"] / seconds,
            y=100 * shown["score"],
            mode="markers",
            marker={"color": colour, "opacity": 0.35, "size": 8 if len(trials) < 200 else 4},
            name="a trial",
            showlegend=scope == SHARED,
            hovertext=panel.hover(shown, list(findings.space)),
            hoverinfo="text",
        )
        name = "best so far" if scope == SHARED else f"best on {label(scope)}"
        figure.add_trace(_best_so_far(own, end, seconds, name, colour))
    yield Panel(
        "Best score against compute",
        "Each completed trial's score against the worker time spent so far. The best single "
        "score is partly luck, so the verdict retrains the best trials with fresh seeds."
        + panel.sampling_note(trials),
        figure,
    )


def compared(sweeps: Sequence[Findings]) -> Iterator[Panel]:
    """Several sweeps in one plot of each kind, a colour each."""
    colours = {findings.name: panel.colour(at) for at, findings in enumerate(sweeps)}
    lines = [
        (
            f"<b>{text}</b>" if p.name == findings.report.recommended else text,
            p.test_accuracy,
            p.interval,
            colours[findings.name],
        )
        for findings in sweeps
        for p in findings.report.policies
        for text in [f"{label(findings.name)}: {label(p.name)}"]
    ]
    if lines:
        yield Panel(
            "Accuracy on shifted images",
            "Each sweep's verdict, with 95% intervals. Its recommendation is in bold.",
            _intervals(lines, _common({f.accuracy_title for f in sweeps}, "accuracy, %"), ".1f"),
        )
    if searched := [findings for findings in sweeps if len(findings.scored(Filters()))]:
        yield _progress_of_sweeps(searched, colours)


def _progress_of_sweeps(sweeps: Sequence[Findings], colours: Mapping[str, str]) -> Panel:
    ends = [findings.all_trials["spent"].max() for findings in sweeps]
    unit, seconds = duration_unit(max(ends))
    title = _common({findings.score_title for findings in sweeps}, "score on val, %")
    figure = panel.blank(f"compute spent, {unit}", title).update_layout(showlegend=True)
    for findings, end in zip(sweeps, ends, strict=True):
        for scope, own in findings.scored(Filters()).groupby("scope"):
            name = label(findings.name) + ("" if scope == SHARED else f" on {label(scope)}")
            figure.add_trace(_best_so_far(own, end, seconds, name, colours[findings.name]))
    return Panel("Best score against compute", "Each sweep's best trial so far.", figure)


def _name(policy: str) -> str:
    return label(policy_title(policy))


def _common(titles: set[str], otherwise: str) -> str:
    return min(titles) if len(titles) == 1 else otherwise


def _comparison(findings: Findings, filters: Filters) -> Comparison:
    return findings.report.splits.get(filters.split or "", findings.report)


def _best_so_far(
    trials: pd.DataFrame, end: float, seconds: float, name: str, colour: str
) -> go.Scatter:
    trials = trials.sort_index()
    records = trials[trials["score"] >= trials["score"].cummax()].drop_duplicates("score")
    return go.Scatter(
        x=[*(records["spent"] / seconds), end / seconds],
        y=[*(100 * records["score"]), 100 * records["score"].max()],
        mode="lines",
        line={"shape": "hv", "color": colour, "width": 2.5},
        name=name,
        hoverinfo="skip",
    )


def _intervals(lines: Sequence[Line], title: str, form: str) -> go.Figure:
    figure = panel.blank(title, height=max(280, 90 + 46 * len(lines)))
    for at, (_, value, (low, high), colour) in enumerate(lines):
        figure.add_scatter(
            x=[100 * value],
            y=[at],
            mode="markers+text",
            text=[f"{100 * value:{form}}"],
            textposition="top center",
            textfont={"color": colour, "size": 14},
            marker={"color": colour, "size": 12},
            error_x=panel.error_bars([value], [(low, high)]) | {"color": colour},
            hovertext=[f"95% interval: {100 * low:{form}} to {100 * high:{form}}"],
            hoverinfo="text",
        )
    figure.update_layout(showlegend=False, margin_t=10)
    return figure.update_yaxes(
        tickvals=list(range(len(lines))),
        ticktext=[line[0] for line in lines],
        range=[len(lines) - 0.5, -0.7],
        showgrid=False,
        ticklabelstandoff=8,
        tickfont_size=14,
    )
