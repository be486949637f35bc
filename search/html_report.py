"""The report as one HTML file, which opens offline."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs

from pipelines.errors import InputError
from pipelines.storage import Location
from search.figures import SECTIONS, Filters, Findings, Panel, markup, outcome, panel, panels_of
from search.record import Record
from search.report.text import grids

_OPENING = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="generator" content="augtune">'
)
# A content security policy that blocks all network requests. Plotly's WebGL code needs eval.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
_STYLE = f"""
body {{ max-width: 1180px; margin: 0 auto; padding: 24px 28px 60px; background: white;
  font-family: {panel.FONT}; color: {panel.INK}; }}
article + article {{ margin-top: 70px; }}
nav {{ margin-top: 14px; font-size: 14px; }}
nav a {{ color: {panel.ACCENT}; text-decoration: none; margin-right: 18px; }}
h2 {{ font-size: 13px; letter-spacing: 0.08em; text-transform: uppercase; color: {panel.MUTED};
  border-top: 1px solid #dde2ea; margin: 24px 0 14px; padding-top: 12px; }}
.panels {{ display: grid; grid-template-columns: 1fr 1fr; gap: 28px 36px; }}
.panel {{ min-width: 0; break-inside: avoid; }}
.wide {{ grid-column: 1 / -1; }}
@media (max-width: 820px) {{ .panels {{ grid-template-columns: 1fr; }} }}
"""


def write_html_report(
    records: Mapping[str, Record], target: Location | Path | str, photos: bool = True
) -> None:
    """Without `photos` the page holds none of the user's images."""
    if Location(target).is_dir():
        raise InputError(f"{target} is a folder. Give --html a file's name, such as report.html.")
    old = Location(target).read_bytes() if Location(target).exists() else b""
    if old and not old.startswith(_OPENING.encode()):
        raise InputError(
            f"{target} exists, and is not an earlier report. Give --html another name."
        )
    Location(target).write_bytes(_page(records, photos).encode())


def _page(records: Mapping[str, Record], photos: bool) -> str:
    sweeps = [Findings(name, record) for name, record in records.items()]
    articles = [_sweep(findings, at, Filters(photos=photos)) for at, findings in enumerate(sweeps)]
    if len(sweeps) > 1:
        links = _links({f"sweep-{at}": findings.name for at, findings in enumerate(sweeps)})
        panels = _panels([*outcome.compared(sweeps), *markup.comparison(sweeps)])
        title = f'<div class="at"><h1>{len(sweeps)} sweeps</h1></div>'
        articles.insert(0, f"<article>{title}{links}<h2>Side by side</h2>{panels}</article>")
    return (
        f"{_OPENING}"
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>augtune: {escape(", ".join(records))}</title>'
        f"<style>{markup.STYLE}{_STYLE}</style><script>{get_plotlyjs()}</script></head>\n"
        f"<body>{''.join(articles)}</body></html>\n"
    )


def _sweep(findings: Findings, number: int, filters: Filters) -> str:
    sections = {name: list(panels_of(name, findings, filters)) for name in SECTIONS}
    sections["Tables"] = [markup.table(grid) for grid in grids(findings.report)]
    anchors = {f"{name.lower()}-{number}": name for name, panels in sections.items() if panels}
    body = [f'<h2 id="{a}">{name}</h2>{_panels(sections[name])}' for a, name in anchors.items()]
    top = markup.summary(findings) + markup.notes(findings.report.notes) + _links(anchors)
    return f'<article id="sweep-{number}">{top}{"".join(body)}</article>'


def _links(titles: Mapping[str, str]) -> str:
    links = (f'<a href="#{anchor}">{escape(title)}</a>' for anchor, title in titles.items())
    return f"<nav>{''.join(links)}</nav>"


def _panels(panels: Iterable[Panel]) -> str:
    return f'<div class="panels">{"".join(_panel(each) for each in panels)}</div>'


def _panel(shown: Panel) -> str:
    if isinstance(shown.content, str):
        content = markup.titled(shown.title, shown.caption, shown.content)
    else:
        figure = shown.content.to_html(
            config=panel.CONFIG,
            include_plotlyjs=False,
            full_html=False,
            default_height=shown.content.layout.height,
        )
        content = markup.heading(shown) + figure
    return f'<section class="panel{" wide" * shown.wide}">{content}</section>'
