"""The figures of the two papers. Each appears only if the sweep has the data for it."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd
import plotly.graph_objects as go

from search.figures import panel
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel, label

MAX_GROUPS = 24


def depth(findings: Findings, filters: Filters) -> Iterator[Panel]:
    """The filling-level paper's Table I."""
    runs = findings.scored_runs(filters)
    if "prime.depth" in findings.varied(runs):
        by = panel.levels(runs["prime.depth"]).cat.rename_categories(lambda d: f"depth {d}")
        means = runs.groupby([runs["place"].map(label), by])["score"].mean().unstack()
        caption = "The mean of the complete trials at each depth of PRIME. Depth 0 is no PRIME."
        yield Panel("Depth by split", caption, _bars(means, findings.score_title))


def mixing(findings: Findings, filters: Filters) -> Iterator[Panel]:
    """The filling-level paper's Figure 3."""
    runs, keys = findings.scored_runs(filters), ["prime.alpha", "prime.beta"]
    if not set(keys) <= set(findings.varied(runs)):
        return
    runs = runs.dropna(subset=keys)
    runs = runs.assign(alpha=panel.levels(runs[keys[0]]), beta=panel.levels(runs[keys[1]]))
    parts = list(runs.groupby("place"))[: panel.MAX_FACETS]
    titles = [label(name) * (len(parts) > 1) for name, _ in parts]
    figure, places = panel.facets(titles, height=300)
    for (_, own), place in zip(parts, places, strict=True):
        means = own.groupby(["alpha", "beta"], observed=False)["score"].mean().unstack()
        figure.add_heatmap(
            z=100 * means.to_numpy(),
            x=list(means.columns),
            y=list(means.index),
            text=means.map(lambda mean: "" if pd.isna(mean) else f"{100 * mean:.1f}").to_numpy(),
            texttemplate="%{text}",
            colorscale=panel.SCALE,
            showscale=False,
            xgap=2,
            ygap=2,
            hoverongaps=False,
            hovertemplate="alpha %{y}, beta %{x}: %{z:.1f}<extra></extra>",
            **place,
        )
    figure.update_xaxes(title="beta", type="category", showgrid=False)
    figure.update_yaxes(type="category", showgrid=False).update_yaxes(title="alpha", col=1)
    yield Panel(
        "Alpha and beta",
        f"The mean {findings.score_title}. Alpha above beta gives more weight to the transformed "
        "image. An empty cell has no completed trial.",
        figure,
        wide=len(parts) > 1,
    )


def groups(findings: Findings, filters: Filters) -> Iterator[Panel]:
    """The filling-level paper's Figure 4: accuracy on each container."""
    found = defaultdict(list)
    for split, comparison in findings.report.splits.items():
        if filters.split in (None, split) and comparison.policies:
            accuracies = pd.DataFrame({p.name: p.groups for p in comparison.policies})
            found[filters.split or findings.places[split]].append(accuracies)
    classes = {name for dataset in findings.launch.datasets for name in dataset.classes}
    for place, tables in list(found.items())[: panel.MAX_FACETS]:
        table = pd.concat(tables).groupby(level=0).mean()
        kind = "class" if classes.issuperset(table.index) else "group"
        caption = f"Each policy of the verdict on each {kind}, over its fresh seeds."
        if len(table) > MAX_GROUPS:
            caption += f" These are the hardest {MAX_GROUPS} of {len(table):,}."
            table = table.loc[table.mean(axis=1).nsmallest(MAX_GROUPS).index]
        figure = _bars(table.rename(index=label, columns=label), findings.accuracy_title)
        yield Panel(f"Accuracy by {kind}: {place}", caption, figure, wide=table.size > 20)


def layers(findings: Findings, filters: Filters) -> Iterator[Panel]:
    """The robot paper's Tables 1 and 2: the probed layer on each dataset."""
    fits = findings.record.read("probes", ["run_id", "layer"]).to_pandas()
    if fits["layer"].nunique() < 2:
        return
    columns = ["run_id", "trial_id", "dataset", "split", "score", "settings"]
    runs = findings.record.read("runs", columns).to_pandas().merge(fits)
    runs = runs[
        runs["trial_id"].isna() | runs["trial_id"].isin(findings.scored(filters)["trial_id"])
    ]
    runs = runs[runs["split"] == filters.split] if filters.split else runs
    if runs["layer"].nunique() > 1:
        # The mean over one policy's splits and seeds, and then the best policy.
        means = runs.groupby(["dataset", "layer", "settings"])["score"].mean()
        best = means.groupby(["dataset", "layer"]).max().unstack()
        listed = dict.fromkeys([*findings.space.get("probe.layer", ()), *best.columns])
        best = best.loc[
            [name for name in dict.fromkeys(findings.datasets.values()) if name in best.index],
            [layer for layer in listed if layer in best.columns],
        ]
        figure = _bars(best.rename(index=label, columns=label), findings.score_title)
        caption = "The best policy's linear probe on each layer's features."
        yield Panel("Layer by dataset", caption, figure, wide=best.size > 20)


def translation(findings: Findings, filters: Filters) -> Iterator[Panel]:
    """The robot paper's translated RGB-D."""
    families = defaultdict(list)
    for dataset in findings.launch.datasets:
        if comparison := findings.report.datasets.get(dataset.name):
            families[dataset.base].append((dataset.translation, comparison))
    for base, family in families.items():
        if len(family) < 2 or not findings.report.policies:
            continue
        family.sort(key=lambda member: member[0])
        figure = panel.blank("translation, % of the object's size", findings.accuracy_title)
        for at, name in enumerate(policy.name for policy in findings.report.policies):
            points = {100 * shift: p for shift, each in family if (p := each.named(name))}
            values = [policy.test_accuracy for policy in points.values()]
            bars = panel.error_bars(values, [policy.interval for policy in points.values()])
            figure.add_scatter(
                x=list(points),
                y=[100 * value for value in values],
                error_y=bars | {"thickness": 1},
                mode="lines+markers",
                name=label(name),
                offsetgroup=str(at),
                line_color=panel.colour(at),
            )
        # Offsets the lines, so that equal ones do not hide each other.
        figure.update_layout(scattermode="group", scattergap=0.8)
        figure.update_xaxes(tickvals=[round(100 * shift, 6) for shift, _ in family])
        caption = "Each policy of the verdict as the object moves off centre, with 95% intervals."
        yield Panel(f"Accuracy against translation: {base}", caption, figure)


def _bars(table: pd.DataFrame, title: str) -> go.Figure:
    """A grouped bar chart: a group for each row, a colour for each column. Labels must be escaped."""
    figure = panel.blank(y=title).update_layout(showlegend=True, bargap=0.25)
    for at, name in enumerate(table):
        figure.add_bar(
            x=list(table.index),
            y=100 * table[name],
            name=name,
            marker_color=panel.colour(at),
            texttemplate="%{y:.1f}" if table.size <= 16 else None,
            textposition="outside",
            cliponaxis=False,
            yhoverformat=".1f",
        )
    return figure.update_xaxes(type="category")
