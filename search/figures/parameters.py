"""What each searched setting does to the score."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from search.figures import panel
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel, label
from search.query.views import MAX_LEVELS
from search.record import SHARED

MIN_TRIALS_FOR_IMPORTANCE = 8
MAX_LINES = 300


def effects(findings: Findings, filters: Filters) -> Iterator[Panel]:
    trials = findings.scored(filters)
    if not (keys := findings.varied(trials)):
        return
    figure, places = panel.facets([""] * len(keys), 4 if len(keys) in (4, 7, 8) else 3)
    shown = panel.subsample(trials, panel.MAX_POINTS // 2)
    texts = pd.Series(panel.hover(shown, keys), shown.index)
    for key, place in zip(keys, places, strict=True):
        positions, axis = _axis(findings, trials, key)
        log = axis.pop("log")
        figure.update_xaxes(title=label(key), type="log" if log else "linear", **axis, **place)
        for at, (scope, own) in enumerate(trials.dropna(subset=key).groupby("scope")):
            dots, name = own.index.intersection(shown.index), label(scope)
            figure.add_scatter(
                x=positions[dots],
                y=100 * own["score"][dots],
                mode="markers",
                marker={
                    "color": panel.colour(at),
                    "opacity": 0.3,
                    "size": 7 if len(own) < 200 else 4,
                },
                hovertext=texts[dots],
                hoverinfo="text",
                showlegend=False,
                legendgroup=name,
                **place,
            )
            means = own.assign(x=positions).groupby(panel.levels(own[key]))[["x", "score"]].mean()
            figure.add_scatter(
                x=means["x"],
                y=100 * means["score"],
                mode="lines+markers",
                line={"color": panel.colour(at), "width": 2.5},
                name=name,
                legendgroup=name,
                showlegend=scope != SHARED and key == keys[0],
                hovertemplate="mean %{y:.1f}<extra></extra>",
                **place,
            )
    yield Panel(
        "Effect of each setting",
        "A dot is a complete trial. The line joins the means at each value, or in each fifth of "
        "the trials. The other settings vary too, so read it as a trend."
        + panel.sampling_note(trials, panel.MAX_POINTS // 2),
        figure.update_yaxes(title=findings.score_title, col=1),
        wide=True,
    )


def importance(findings: Findings, filters: Filters) -> Iterator[Panel]:
    from search.export.study import importances  # Optuna is not needed for the first page.

    shares, trials = {}, findings.scored(filters)
    for scope, own in trials.groupby("scope"):
        keys = findings.varied(sample := panel.subsample(own))
        if (
            len(keys) > 1
            and len(own) >= MIN_TRIALS_FOR_IMPORTANCE
            and sample["score"].nunique() > 1
        ):
            shares[scope] = importances(findings.space, keys, sample)
    if not shares:
        return
    table = pd.DataFrame(shares)
    table = table.loc[table.mean(axis=1).sort_values().index]
    figure = panel.blank("importance, %", height=max(320, 80 + 20 * table.size))
    for at, scope in enumerate(table):
        figure.add_bar(
            x=100 * table[scope],
            y=[label(key) for key in table.index],
            orientation="h",
            name=label(scope),
            marker_color=panel.colour(at),
            texttemplate="%{x:.0f}",
            textposition="outside",
            cliponaxis=False,
        )
    rough = " With so few trials this is only a rough guide." if len(trials) < 50 else ""
    yield Panel(
        "Importance of each setting",
        f"The share of the score's variation that each setting explains alone (fANOVA).{rough}",
        figure.update_yaxes(type="category", ticklabelstandoff=8).update_layout(margin_r=36),
    )


def parallel_coordinates(findings: Findings, filters: Filters) -> Iterator[Panel]:
    trials = findings.scored(filters)
    if len(keys := findings.varied(trials)) < 2:
        return
    best = trials.head(MAX_LINES // 10)
    shown = pd.concat([best, panel.subsample(trials[len(best) :], MAX_LINES - len(best))])[::-1]
    axes = []
    for key in [*(["scope"] if trials["scope"].nunique() > 1 else []), *keys]:
        positions, axis = _axis(findings, shown, key)
        title = label(key)
        if axis.pop("log"):
            positions, title = np.log10(positions), f"log10 {title}"
        if positions.isna().any():  # The setting has no effect in these trials.
            known = positions.dropna()
            ticks = axis.get("tickvals") or list(np.linspace(known.min(), known.max(), 5))
            off = known.min() - ((known.max() - known.min()) / 4 or 1)
            names = axis.get("ticktext") or [label(tick) for tick in ticks]
            axis = {"tickvals": [off, *ticks], "ticktext": ["off", *names]}
            positions = positions.fillna(off if math.isfinite(off) else 0)
        axis.pop("range", None)
        axes.append({"label": title, "values": positions.tolist()} | axis)
    scores = (100 * shown["score"]).tolist()
    axes.append({"label": "score, %", "values": scores})
    scale = ((0, "#d5dae3"), (0.6, "#8fb0f2"), (1, "#17399b"))
    lines = go.Parcoords(dimensions=axes, line={"color": scores, "colorscale": scale})
    figure = panel.blank(height=380).add_trace(lines)
    yield Panel(
        "Parallel coordinates",
        "A line is a complete trial, and darker is better. Drag along an axis to filter them."
        + panel.sampling_note(trials, MAX_LINES),
        figure.update_layout(margin={"l": 60, "r": 50, "t": 50, "b": 24}),
        wide=True,
    )


def _axis(findings: Findings, trials: pd.DataFrame, key: str) -> tuple[pd.Series, dict]:
    """Each trial's position on a setting's axis. Text values, or a few numbers, are spaced evenly."""
    values, dimension = trials[key], findings.space.get(key)
    numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if numeric and (isinstance(dimension, dict) or values.nunique() > MAX_LEVELS):
        return values, {"log": isinstance(dimension, dict) and bool(dimension.get("log"))}
    named = panel.levels(values).cat
    count = len(named.categories)
    ticks = {"tickvals": list(range(count)), "ticktext": list(named.categories)}
    return named.codes.where(values.notna()), ticks | {"range": [-0.5, count - 0.5], "log": False}
