"""The text and tables that the report and the dashboard share, as HTML. All text is escaped here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape

import pandas as pd

from pipelines.fields import Value, flatten
from search.display import duration_text, percent, value_text
from search.figures import panel
from search.figures.findings import Filters, Findings
from search.figures.panel import Panel
from search.record import SHARED
from search.report.sentences import conclusion, policy_title, span
from search.report.text import Grid, side_by_side, size_text
from search.sweep.starts import searched_part
from search.verdict.judge import SEARCHED

STYLE = f"""
.at {{ font-family: {panel.FONT}; color: {panel.INK}; line-height: 1.45; overflow-wrap: anywhere; }}
.at h1 {{ font-size: 28px; font-weight: 700; margin: 0; padding: 0; }}
.at h3 {{ font-size: 17px; font-weight: 650; margin: 0; padding: 0; }}
.at p {{ margin: 2px 0 0; }}
.at .quiet, .at small {{ color: {panel.MUTED}; font-size: 14px; }}
.at.even {{ min-height: 68px; }}
.at .cards {{ display: flex; flex-wrap: wrap; gap: 14px; margin: 14px 0; }}
.at .card {{ flex: 1 1 190px; background: #f5f7fa; border-radius: 10px; padding: 12px 16px; }}
.at .card:first-child {{ flex-grow: 2; background: #ebf1fe; }}
.at .card strong {{ display: block; font-size: 28px; line-height: 1.3; font-weight: 700; }}
.at .card:first-child strong {{ color: {panel.ACCENT}; }}
.at .card.good strong {{ color: {panel.GOOD}; }}
.at .chip {{ display: inline-block; background: white; border: 1px solid #dbe2ee; font-size: 13px;
  border-radius: 6px; padding: 0 7px; margin: 2px 4px 2px 0; }}
.at .note {{ border-left: 3px solid #e69f00; padding-left: 10px; margin-top: 8px; font-size: 14px; }}
.at .scroll {{ overflow-x: auto; }}
.at table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums;
  margin-top: 6px; overflow-wrap: normal; }}
.at th, .at td {{ padding: 5px 18px 5px 0; text-align: right; border: 0;
  border-bottom: 1px solid {panel.GRID}; }}
.at th {{ color: {panel.MUTED}; font-weight: 600; }}
.at .text {{ text-align: left; }}
.at pre {{ white-space: pre-wrap; font-size: 13px; background: #fdf3ee; padding: 10px; }}
.at .gallery {{ display: grid; grid-template-columns: repeat(auto-fill, 128px); gap: 14px;
  margin-top: 10px; font-size: 13px; line-height: 1.3; }}
.at figure {{ margin: 0; }}
.at figure small {{ font-size: 12px; }}
.at figure img, .at .absent {{ display: block; width: 128px; height: 128px; border-radius: 6px;
  margin-bottom: 4px; }}
.at .absent {{ box-sizing: border-box; padding: 8px; background: #f5f7fa; color: {panel.MUTED}; }}
"""


def summary(findings: Findings) -> str:
    """The first thing that a reader sees: what won, by how much, and whether that is real."""
    report = findings.report
    names = list(report.dataset_splits)
    data = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
    models = findings.space.get("model", [findings.settings["model"]])
    facts = [f"Augmentation search on {data}", f"model {', '.join(models)}", size_text(report)]
    if findings.settings.get("starts"):
        facts[:2] = [f"A race of pre-trained networks on {data}"]
    cards = _verdict_cards(findings) if report.recommended else _search_cards(findings)
    # The cards give the policy and its accuracy, but not how a race's model was made.
    sentences = list(conclusion(report))[0 if report.model else 2 :]
    if not report.recommended:
        sentences = [
            "No verdict yet. It comes once the best trials are retrained with fresh seeds."
        ]
    return _block(
        f"<h1>{escape(findings.name)}</h1>",
        _quiet(" · ".join(filter(None, facts))),
        f'<div class="cards">{"".join(cards)}</div>',
        *(f"<p>{escape(sentence)}</p>" for sentence in sentences),
    )


def notes(texts: Iterable[str]) -> str:
    return _block(*(f'<p class="note">{escape(text)}</p>' for text in texts))


def titled(title: str, caption: str = "", safe: str = "") -> str:
    return _block(f"<h3>{escape(title)}</h3>", _quiet(caption), safe)


def heading(shown: Panel) -> str:
    """A figure's title and caption, padded so that two figures side by side line up."""
    text = titled(shown.title, shown.caption)
    return text if shown.wide or not shown.caption else f'<div class="at even">{text}</div>'


def table(grid: Grid) -> Panel:
    def row(cells: Sequence[str], tag: str) -> str:
        kinds = (' class="text"' * (at in grid.text) for at in range(len(cells)))
        marked = (f"<{tag}{k}>{escape(c)}</{tag}>" for k, c in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(marked)}</tr>"

    rows = row(grid.columns, "th") + "".join(row(cells, "td") for cells in grid.rows)
    content = f'<div class="scroll"><table>{rows}</table></div>'
    return Panel(grid.title, "", content, wide=len(grid.columns) > 5)


def comparison(sweeps: Sequence[Findings]) -> Iterator[Panel]:
    """Each sweep's recommendation, and the settings in which the sweeps differ."""
    overview = table(side_by_side([findings.report for findings in sweeps]))
    data = [
        {mark for name, mark in f.launch.fingerprints.items() if name.startswith("The dataset")}
        for f in sweeps
    ]
    caption = "Their images differ, so these accuracies are not directly comparable."
    yield Panel(overview.title, caption * any(d != data[0] for d in data), overview.content, True)
    settings = [_comparable(findings) for findings in sweeps]
    rows = [
        [key, *(own.get(key, "-") for own in settings)]
        for key in dict.fromkeys(key for own in settings for key in own)
        if len({own.get(key) for own in settings}) > 1
    ]
    columns = ["setting", *(findings.name for findings in sweeps)]
    if rows:
        yield table(Grid("settings", "Where they differ", columns, rows, (*range(len(columns)),)))


def chips(settings: Mapping[str, Value]) -> str:
    return "".join(
        f'<span class="chip">{escape(key)} <b>{escape(value_text(value))}</b></span>'
        for key, value in settings.items()
    )


def _comparable(findings: Findings) -> dict[str, str]:
    """A sweep's settings as text, without the paths, which do not affect results."""
    hidden = ("space", "data", "cache", "published", "source.path", "source.data")
    flat = flatten({key: value for key, value in findings.settings.items() if key not in hidden})
    texts = {key: value_text(v) for key, v in flat.items() if key not in hidden and v is not None}
    for key, values in findings.space.items():
        if isinstance(values, dict):
            texts[key] = f"searched: {values['low']:g} to {values['high']:g}"
        else:
            texts[key] = f"searched: {', '.join(map(value_text, values))}"
    return texts


def _verdict_cards(findings: Findings) -> Iterator[str]:
    report = findings.report
    best = report.named(report.recommended)
    assert best
    if best.name == SEARCHED and report.model:
        name, detail = report.model.start, chips(searched_part(best.settings or {}))
    elif best.name != SEARCHED:
        kind = "The published settings" if best.name == "paper" else "A baseline"
        name, detail = policy_title(best.name), _quiet(f"{kind}: best on the validation set")
    elif best.settings is None or best.trial_id is None:
        name, detail = SEARCHED, _quiet("Each split has its own winner")
    else:
        name, detail = f"{SEARCHED}: trial {best.trial_id}", chips(best.settings)
    yield _card("Recommended policy", name, detail)
    what = (
        "Accuracy, selected on these images"
        if findings.paper
        else "Accuracy on shifted test images"
    )
    yield _card(
        what, f"{percent(best.test_accuracy)}%", _quiet(f"95% interval {span(best.interval)}")
    )
    if best.versus:
        rival = "none" if "none" in best.versus else next(iter(best.versus))
        gap = best.versus[rival]
        yield _card(
            f"Gain over {policy_title(rival)}",
            f"{100 * gap.difference:+.1f} points",
            _quiet(f"95% interval {span(gap.interval, '+')}"),
            good=gap.beats,
        )


def _search_cards(findings: Findings) -> Iterator[str]:
    trials, leaders = findings.all_trials, findings.scored(Filters())
    if len(leaders):
        best = leaders.iloc[0]
        settings = {key: best[key] for key in findings.space if pd.notna(best[key])}
        where = "" if best["scope"] == SHARED else f" on {best['scope']}"
        yield _card(f"Best so far{where}", f"trial {best['trial_id']}", chips(settings))
        title = f"Its {findings.score_title.removesuffix(', %')}"
        yield _card(title, f"{percent(best['score'])}%", _quiet("One seed, so partly luck"))
    else:
        yield _card("Best so far", "none yet", _quiet("No trial has completed"))
    limit = findings.settings["search"]["trials"]
    scopes = len(findings.datasets) if findings.settings["search"]["scope"] == "per_split" else 1
    spent = duration_text(findings.runs["seconds"].sum() + findings.sources["seconds"].sum())
    fresh = int((findings.runs["stage"] == "verdict").sum())
    yield _card(
        "Trials finished",
        f"{len(trials):,}" + (f" of {max(limit * scopes, len(trials)):,}" if limit else ""),
        _quiet(f"{spent} of compute" + (f", verdict runs: {fresh:,}" if fresh else "")),
    )


def _card(title: str, figure: str, safe: str, good: bool = False) -> str:
    kind = "card good" if good else "card"
    return f'<div class="{kind}">{_quiet(title)}<strong>{escape(figure)}</strong>{safe}</div>'


def _quiet(text: str) -> str:
    return f'<p class="quiet">{escape(text)}</p>' if text else ""


def _block(*safe: str) -> str:
    return f'<div class="at">{"".join(safe)}</div>'
