"""A figure with its title, and the look that all figures share."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from search.display import printable, value_text
from search.query.views import BINS, MAX_LEVELS

INK, MUTED, FAINT, GRID = "#1f2937", "#6b7280", "#b6bdc9", "#eceff3"
ACCENT, GOOD, BAD = "#2563eb", "#0f8a5f", "#c2410c"
# Okabe and Ito's colours, which stay apart under colour blindness, after our own blue.
COLOURS = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b7280", "#000000")
SCALE = ((0, "#f1f5fd"), (0.5, "#7ea6f4"), (1, "#17399b"))
FONT = "-apple-system, BlinkMacSystemFont, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"
CONFIG = {"displaylogo": False, "responsive": True, "modeBarButtons": [["toImage", "resetScale2d"]]}
# More points than this add no information and slow the page down.
MAX_POINTS = 1000
MAX_FACETS = 12

_TITLE = {"standoff": 8, "font": {"size": 13, "color": MUTED}}
_AXIS = {"gridcolor": GRID, "zeroline": False, "automargin": True, "title": _TITLE}
_LOOK = {
    "font": {"family": FONT, "size": 13, "color": INK},
    "colorway": COLOURS,
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "xaxis": _AXIS,
    "yaxis": _AXIS,
    "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"},
    "hovermode": "closest",
    "hoverlabel": {"namelength": -1},
}


@dataclass(frozen=True)
class Panel:
    """`title` and `caption` are plain text. `content` is a figure, or HTML that is safe to show."""

    title: str
    caption: str
    content: go.Figure | str
    wide: bool = False


def label(value: Any) -> str:
    """Plotly reads tags and TeX in its labels, so users' text goes through here."""
    return html.escape(printable(value_text(value)), quote=False).replace("$", "&#36;")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def blank(x: str = "", y: str = "", height: int = 320) -> go.Figure:
    figure = go.Figure(layout={"template": {"layout": _LOOK}, "height": height})
    margin = {"l": 10, "r": 16, "t": 30, "b": 10}
    return figure.update_layout(margin=margin, xaxis_title=x, yaxis_title=y)


def facets(
    titles: Sequence[str], across: int = 3, height: int = 280, shared_y: bool = True
) -> tuple[go.Figure, list[dict[str, int]]]:
    """A grid of plots, and each one's `row` and `col`. `titles` are safe labels."""
    across = min(across, len(titles))
    rows = math.ceil(len(titles) / across)
    figure = make_subplots(
        rows,
        across,
        figure=blank(height=rows * height + 40),
        shared_yaxes="all" if shared_y else False,
        subplot_titles=list(titles),
        horizontal_spacing=0.03 if shared_y else 0.08,
        vertical_spacing=90 / (rows * height),
    )
    figure.update_annotations(font_size=13).update_layout(margin_t=60 if any(titles) else 30)
    return figure, [{"row": at // across + 1, "col": at % across + 1} for at in range(len(titles))]


def error_bars(values: Sequence[float], intervals: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """Plotly error bars in percentage points, from values and intervals given as fractions."""
    pairs = list(zip(values, intervals, strict=True))
    return {
        "array": [100 * (high - value) for value, (_, high) in pairs],
        "arrayminus": [100 * (value - low) for value, (low, _) in pairs],
        "thickness": 2,
        "width": 5,
    }


def levels(values: pd.Series) -> pd.Series:
    """The values as ordered categories. Many distinct numbers are binned, as in the `effects` view."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_LEVELS:
        keys = (values.rank(method="min") - 1) * BINS // values.count()
        ends = values.groupby(keys).agg(["min", "max"]).itertuples()
        names = {key: f"{low:.3g} to {high:.3g}" for key, low, high in ends}
    else:
        keys, names = values, {value: label(value) for value in sorted(values.dropna().unique())}
    return keys.map(names).astype(pd.CategoricalDtype(list(dict.fromkeys(names.values())), True))


def subsample(trials: pd.DataFrame, most: int = MAX_POINTS) -> pd.DataFrame:
    """At most `most` trials: a repeatable random sample, in the original order."""
    if len(trials) <= most:
        return trials
    return trials[trials.index.isin(trials.sample(most, random_state=0).index)]


def sampling_note(trials: pd.DataFrame, most: int = MAX_POINTS) -> str:
    return f" {most:,} of {len(trials):,} trials are drawn." if len(trials) > most else ""


def hover(trials: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    return [
        f"<b>trial {row['trial_id']}: {100 * row['score']:.1f}</b>"
        + "".join(f"<br>{label(k)} = {label(row[k])}" for k in keys if pd.notna(row[k]))
        for row in trials[["trial_id", "score", *keys]].to_dict("records")
    ]
