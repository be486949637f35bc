"""What each page of the dashboard shows."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from pipelines.errors import InputError
from search.display import counted, duration_text, percent
from search.figures import Filters, Findings, Panel, markup, outcome, panel, panels_of, training
from search.query.database import TABLES, VIEWS
from search.query.formats import as_csv
from search.query.limited import Limits, limited_query
from search.report.text import Grid, grids

FIRST_QUERY = "SELECT * FROM leaderboard LIMIT 10"
MAX_ERRORS = 10

_EMPTY = {
    "Search": "No trial has completed yet, or none matches the filters.",
    "Splits": "Nothing to show yet. These views need a verdict, or a search of PRIME or of layers.",
    "Mistakes": "Misclassified images appear here once the sweep has reached its verdict.",
}


def _overview(sweeps: Sequence[Findings], filters: Filters) -> None:
    (findings,) = sweeps
    st.html(markup.summary(findings))
    panels = list(panels_of("Verdict", findings, filters)) or outcome.progress(findings, filters)
    _show(panels)
    if findings.report.notes:
        st.html(markup.notes(findings.report.notes))
    _show(markup.table(grid) for grid in grids(findings.report))


def _section(name: str, sweeps: Sequence[Findings], filters: Filters) -> None:
    if not _show(panels_of(name, sweeps[0], filters)):
        st.info(_EMPTY[name])


def _trials(sweeps: Sequence[Findings], filters: Filters) -> None:
    (findings,) = sweeps
    trials = findings.trials(filters).sort_values("score", ascending=False, kind="stable")
    st.html(markup.titled(counted(len(trials), "trial"), "Best first. Validation scores in %."))
    if len(trials):
        scope = ["scope"] if findings.settings["search"]["scope"] == "per_split" else []
        shown = trials[["trial_id", *scope, "status", "score", *findings.space, "seconds"]]
        shown = shown.assign(
            score=(100 * shown["score"]).round(1), seconds=shown["seconds"].round(1)
        )
        st.dataframe(shown, hide_index=True, height=min(248, 38 + 35 * len(shown)), placeholder="-")
        chosen = st.selectbox(
            "A trial's details",
            trials["trial_id"].tolist(),
            None,
            lambda trial: f"trial {trial}",
            key=f"{findings.name} trial",
            placeholder="Choose a trial, or type its number",
        )
        if chosen is not None:
            with st.container(border=True):
                _details(findings, trials[trials["trial_id"] == chosen].iloc[0])
    _show(_errors(findings))
    _show(panels_of("Trials", findings, filters))


def _details(findings: Findings, trial: pd.Series) -> None:
    number = int(trial["trial_id"])
    runs = findings.record.read("runs").filter(pc.field("trial_id") == number).to_pylist()
    policy = {key: trial[key] for key in findings.space if pd.notna(trial[key])}
    error = f"<pre>{escape(trial['error'])}</pre>" if pd.notna(trial["error"]) else ""
    st.html(markup.titled(f"Trial {number}: {trial['status']}", "", markup.chips(policy) + error))
    rows = [
        [
            run["split"],
            run["status"],
            percent(run["score"]),
            str(run["epoch"] or "-"),
            duration_text(run["seconds"]),
            run["device"] or "-",
            run["node"] or "-",
        ]
        for run in runs
    ]
    columns = ["split", "status", "score", "epoch", "time", "device", "node"]
    _show([markup.table(Grid("runs", "Its runs", columns, rows, (0, 1, 5, 6)))])
    _show(training.trial_curves(findings, number))
    with st.expander("Every setting"):
        for run in runs[: panel.MAX_FACETS]:
            st.html(markup.titled(run["split"], "", markup.chips(json.loads(run["settings"]))))


def _errors(findings: Findings) -> Iterable[Panel]:
    """Lists each distinct error once, from trials, verdict runs and pre-training."""
    tables = [findings.record.read(name, ["error"]).drop_null() for name in ("runs", "sources")]
    errors = pa.concat_tables(tables)["error"].to_pandas()
    if len(errors):
        kinds = errors.groupby(errors.str.strip().str.partition("\n")[0]).agg(["size", "first"])
        listed = "".join(
            f"<details><summary>{counted(size, 'run')}: {escape(message)}</summary>"
            f"<pre>{escape(text)}</pre></details>"
            for message, size, text in kinds.nlargest(MAX_ERRORS, "size").itertuples()
        )
        yield Panel("Errors", "", listed, wide=True)


def _compare(sweeps: Sequence[Findings], filters: Filters) -> None:
    if len(sweeps) < 2:
        st.info("Choose two sweeps or more.")
    else:
        _show([*outcome.compared(sweeps), *markup.comparison(sweeps)])


def _sql(sweeps: Sequence[Findings], filters: Filters) -> None:
    limits = Limits()
    caption = (
        f"Views: {', '.join(VIEWS)}. Tables: {', '.join(TABLES)}. A query can only read them, "
        f"for up to {limits.seconds:g} s and {limits.rows:,} rows."
    )
    st.html(markup.titled("Query the results", caption))
    with st.form("sql", border=False):
        sql = st.text_area("SQL", FIRST_QUERY, height=130, label_visibility="collapsed")
        if not st.form_submit_button("Run", type="primary"):
            return
    try:
        table, cut = limited_query([str(f.record.folder) for f in sweeps], sql, limits)
    except InputError as error:
        st.html(markup.titled("The query failed", "", f"<pre>{escape(str(error))}</pre>"))
        return
    st.caption(f"The first {len(table):,} rows" if cut else counted(len(table), "row"))
    st.dataframe(table, hide_index=True, placeholder="")
    st.download_button("Download CSV", as_csv(table), "query.csv", "text/csv", on_click="ignore")


def _show(panels: Iterable[Panel]) -> int:
    """Lays out panels two to a row, or one if it is wide. Returns how many there were."""
    count = 0
    free: list[DeltaGenerator] = []
    for shown in panels:
        if shown.wide or not free:
            free = [st.container()] if shown.wide else list(st.columns(2, gap="large"))
        place = free.pop(0)
        if isinstance(shown.content, str):
            place.html(markup.titled(shown.title, shown.caption, shown.content))
        else:
            place.html(markup.heading(shown))
            place.plotly_chart(shown.content, theme=None, config=panel.CONFIG, key=shown.title)
        count += 1
    return count


PAGES: dict[str, Callable[[Sequence[Findings], Filters], None]] = {
    "Verdict": _overview,
    "Search": partial(_section, "Search"),
    "Trials": _trials,
    "Splits": partial(_section, "Splits"),
    "Mistakes": partial(_section, "Mistakes"),
    "Compare": _compare,
    "SQL": _sql,
}
