"""Where a policy of the verdict still fails: its confusion matrices and the images themselves."""

import base64
import io
import json
from collections.abc import Iterator
from html import escape
from pathlib import PurePath

import pandas as pd
import pyarrow.compute as pc
from PIL import Image

from pipelines.errors import InputError
from pipelines.images.decode import load
from pipelines.settings import Preprocessing
from search.figures import panel
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel, label
from search.record import Row

MAX_CLASSES, MAX_PHOTOS, THUMBNAIL = 30, 24, 128


def confusion(findings: Findings, filters: Filters) -> Iterator[Panel]:
    for place, policy, answers in _answers(findings, filters):
        classes = sorted({*answers["label"], *answers["predicted"]})
        caption = (
            f"What {policy} predicts for each true class, in % of the class's {findings.part} "
            "images, over all seeds."
        )
        if len(classes) > MAX_CLASSES:
            caption += f" These are the {MAX_CLASSES} most confused of {len(classes):,} classes."
            wrong = answers[answers["label"] != answers["predicted"]]
            involved = pd.concat([wrong["label"], wrong["predicted"], pd.Series(classes)])
            classes = sorted(involved.value_counts().index[:MAX_CLASSES])
        counts = answers.groupby(["label", "predicted"]).size().unstack(fill_value=0)
        shares = 100 * counts.div(counts.sum(axis=1), axis=0)
        shares = shares.reindex(columns=classes, fill_value=0).reindex(classes)
        names = [label(name) for name in classes]
        figure = panel.blank("predicted", "true class", max(320, 150 + 24 * len(classes)))
        figure.add_heatmap(
            z=shares.to_numpy(),
            x=names,
            y=names,
            text=shares.map(lambda share: f"{share:.0f}" if share >= 0.5 else "").to_numpy(),
            texttemplate="%{text}",
            zmin=0,
            zmax=100,
            colorscale=panel.SCALE,
            showscale=False,
            xgap=1,
            ygap=1,
            hovertemplate="%{y} as %{x}: %{z:.1f}%<extra></extra>",
        )
        figure.update_xaxes(type="category", showgrid=False).update_layout(margin_t=10)
        figure.update_yaxes(type="category", showgrid=False, autorange="reversed")
        yield Panel(f"Confusion matrix: {place}", caption, figure, wide=len(classes) > 8)


def misclassified(findings: Findings, filters: Filters) -> Iterator[Panel]:
    for place, policy, answers in _answers(findings, filters) if filters.photos else ():
        answers = answers.assign(wrong=answers["label"] != answers["predicted"])
        tally = answers.groupby("example")["wrong"].agg(misses="sum", runs="size")
        wrong = answers[answers["wrong"]].value_counts(["example", "label", "predicted"])
        worst = wrong.reset_index().drop_duplicates("example").join(tally, on="example")
        if worst.empty:
            continue
        # Show each (label, prediction) pair once before repeating any. Otherwise neighbouring video
        # frames would fill the page.
        worst["share"] = worst["misses"] / worst["runs"]
        worst = worst.sort_values(["share", "count", "example"], ascending=[False, False, True])
        worst["turn"] = worst.groupby(["label", "predicted"]).cumcount()
        chosen = worst.sort_values(["share", "turn"], ascending=[False, True]).head(MAX_PHOTOS)
        wanted = pc.field("example").isin(chosen["example"].tolist())
        wanted &= pc.field("dataset") == answers["dataset"].iloc[0]
        rows = {
            r["example"]: r for r in findings.record.read("examples").filter(wanted).to_pylist()
        }
        ran = json.loads(findings.evidence.runs[answers["run_id"].iloc[0]]["settings"])
        shown = Preprocessing(size=THUMBNAIL, resize=ran["resize"], margin=ran["margin"])
        cards = [_card(rows[miss["example"]], miss, shown) for miss in chosen.to_dict("records")]
        yield Panel(
            f"Misclassified images: {place}",
            f"{len(chosen)} of the {len(worst):,} {findings.part} images that {policy} got wrong "
            "in any run, those it missed most often first.",
            f'<div class="gallery">{"".join(cards)}</div>',
            wide=True,
        )


def _answers(findings: Findings, filters: Filters) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yields the name of each split (or dataset with many splits), the policy and its predictions."""
    name = filters.policy or findings.report.recommended
    runs: dict[str, list[str]] = {}
    for split, comparison in findings.report.splits.items():
        if filters.split in (None, split) and (policy := comparison.named(name)):
            ids = findings.evidence.candidate(policy.name, policy.trial_id, split).runs[split]
            runs.setdefault(filters.split or findings.places[split], []).extend(ids)
    if not name or not runs:
        return
    predictions = findings.record.read("predictions").filter(pc.field("part") == findings.part)
    for place, ids in list(runs.items())[: panel.MAX_FACETS]:
        yield place, name, predictions.filter(pc.field("run_id").isin(ids)).to_pandas()


def _card(example: Row, miss: Row, preprocessing: Preprocessing) -> str:
    name = escape(PurePath(example["path"]).name)
    try:
        encoded = io.BytesIO()
        Image.fromarray(load(example, preprocessing)).save(encoded, "JPEG", quality=85)
        source = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
        picture = f'<img src="{source}" alt="{name}" title="{name}">'
    except OSError, ValueError, InputError:
        picture = f'<div class="absent">{name} cannot be read from here</div>'
    return (
        f"<figure>{picture}<figcaption><b>{escape(miss['label'])}</b><br>"
        f"as {escape(miss['predicted'])}<br>"
        f"<small>wrong in {miss['misses']} of {miss['runs']} runs</small></figcaption></figure>"
    )
