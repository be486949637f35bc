"""Learning curves."""

from collections.abc import Iterator

import pandas as pd
import plotly.graph_objects as go

from search.figures import panel
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel, label

LEADERS, OTHERS, MAX_SPLITS = 3, 30, 6


def learning_curves(findings: Findings, filters: Filters) -> Iterator[Panel]:
    trials = findings.trials(filters)
    leaders = findings.scored(filters).groupby("scope").head(LEADERS)
    others = panel.subsample(trials.drop(leaders.index), OTHERS)
    epochs = findings.epochs("trial_id", [*leaders["trial_id"], *others["trial_id"]])
    trained = set(epochs["split"])
    splits = [s for s in findings.datasets if s in trained and filters.split in (None, s)]
    if not (splits := splits[:MAX_SPLITS]):
        return
    figure, places = panel.facets([label(s) * (len(splits) > 1) for s in splits], height=320)
    colours = {trial: panel.colour(at) for at, trial in enumerate(leaders["trial_id"])}
    stopped, named = set(others["trial_id"][others["status"] != "complete"]), set()
    for split, place in zip(splits, places, strict=True):
        curves = dict(list(epochs[epochs["split"] == split].groupby("trial_id")))
        for trial in [*others["trial_id"], *colours]:
            if trial not in curves:
                continue
            line = {
                "color": colours.get(trial, panel.FAINT),
                "width": 2.5 if trial in colours else 1,
            }
            trace = _curve(curves[trial], "score", f"trial {trial}", line)
            trace.update(showlegend=trial in colours and trial not in named)
            trace.update(line_dash="dot" if trial in stopped else "solid")
            figure.add_trace(trace, **place)
            named.add(trial)
    figure.update_xaxes(title="epoch").update_yaxes(title=findings.score_title, col=1)
    more = f" {OTHERS} of the others are drawn." if len(trials) - len(leaders) > OTHERS else ""
    caption = f"The best trials are in colour, and those that stopped early are dotted.{more}"
    yield Panel("Learning curves", caption, figure, wide=True)


def trial_curves(findings: Findings, trial_id: int) -> Iterator[Panel]:
    """One trial's score and loss, a line for each split."""
    epochs = findings.epochs("trial_id", [trial_id])
    for column, title, axis in (
        ("score", "Score", findings.score_title),
        ("loss", "Training loss", "cross-entropy"),
    ):
        figure = panel.blank("epoch", axis, height=280)
        for at, (split, own) in enumerate(epochs.groupby("split")):
            figure.add_trace(_curve(own, column, label(split), {"color": panel.colour(at)}))
        if figure.data:
            yield Panel(title, "", figure)


def _curve(epochs: pd.DataFrame, column: str, name: str, line: dict) -> go.Scatter:
    return go.Scatter(
        x=epochs["epoch"],
        y=epochs[column] * (100 if column == "score" else 1),
        mode="lines" if len(epochs) > 1 else "markers",
        line=line,
        name=name,
        legendgroup=name,
        hovertemplate="epoch %{x}: %{y:.3g}",
    )
