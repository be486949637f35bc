"""The dashboard's frame: the choice of sweep and page, the filters, and following a sweep.

Streamlit reads Markdown in its labels and messages, so users' text goes only into escaped HTML,
data grids and the options of select boxes.
"""

from collections.abc import Sequence

import streamlit as st

from pipelines.errors import InputError
from pipelines.fields import Value
from search.dashboard import contents
from search.dashboard.following import current
from search.display import value_text
from search.figures import Filters, Findings, markup
from search.query.names import named_records

FOLLOW_SECONDS = 3

_STYLE = """
[data-testid="stMainBlockContainer"] { padding: 1.4rem 2.5rem 3rem; max-width: 1400px; }
[data-testid="stHeader"] { background: none; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stSidebarHeader"] { height: 2rem; margin: 0; }
[data-stale="true"] { opacity: 1 !important; }
"""


def show_dashboard(locations: Sequence[str]) -> None:
    st.set_page_config("augtune", layout="wide", initial_sidebar_state=260)
    st.html(f"<style>{markup.STYLE}{_STYLE}</style>")
    try:
        _show(locations)
    except (InputError, OSError) as error:
        st.html(markup.notes([str(error)]))
        st.button("Try again")


def _show(locations: Sequence[str]) -> None:
    records = named_records(locations)
    pages = [name for name in contents.PAGES if name != "Compare" or len(records) > 1]
    with st.sidebar:
        st.html('<div class="at"><h1>augtune</h1></div>')
        page = st.radio("Page", pages, label_visibility="collapsed")
        name = next(iter(records))
        if page not in ("Compare", "SQL") and len(records) > 1:
            name = st.selectbox("Sweep", list(records))
        elif page == "Compare":
            chosen = st.multiselect("Sweeps", list(records), list(records)[:2])
        following = page != "SQL" and st.toggle("Follow new results", value=True)
    names = chosen if page == "Compare" else list(records) if page == "SQL" else [name]
    sweeps = [current(name, records[name]) for name in names]
    with st.sidebar:
        filters = Filters() if page in ("Compare", "SQL") else _filter_controls(sweeps[0], page)
    contents.PAGES[page](sweeps, filters)
    if following:
        _follow(sweeps)


@st.fragment(run_every=FOLLOW_SECONDS)
def _follow(sweeps: Sequence[Findings]) -> None:
    try:
        changed = any(current(shown.name, shown.record) is not shown for shown in sweeps)
    except InputError, OSError:
        return  # Storage is briefly unreachable. What is on the screen is still valid.
    if changed:
        st.rerun()


def _filter_controls(findings: Findings, page: str) -> Filters:
    """Their options come from the sweep's settings, so that new results do not reset them."""
    split = policy = None
    if len(findings.datasets) > 1:
        split = st.selectbox("Split", list(findings.datasets), None, placeholder="All splits")
    if page == "Mistakes" and (names := [p.name for p in findings.report.policies]):
        policy = st.selectbox("Policy", names, names.index(findings.report.recommended or names[0]))
    if page not in ("Search", "Trials", "Splits"):
        return Filters(split, policy)
    statuses: list[str] = []
    if page == "Trials":
        known = ["complete", "pruned", "diverged", "failed"]
        statuses = st.multiselect("Status", known, placeholder="Any")
    ranges: dict[str, tuple[float, float]] = {}
    choices: dict[str, Sequence[Value]] = {}
    for key, dimension in findings.space.items():
        title, own = f"`{key.replace('`', '')}`", f"{findings.name} {key}"
        if isinstance(dimension, list):
            if values := st.multiselect(
                title, dimension, format_func=value_text, placeholder="Any", key=own
            ):
                choices[key] = values
        elif (whole := (dimension["low"], dimension["high"]))[0] < whole[1]:
            step = 1 if isinstance(whole[0], int) else (whole[1] - whole[0]) / 100
            if (ends := st.slider(title, *whole, whole, step, "%.3g", key=own)) != whole:
                ranges[key] = ends
    return Filters(split, policy, statuses, ranges, choices)
