"""A sweep's trials as an Optuna study: for its importances, and for optuna-dashboard."""

import json
import random
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import optuna
from optuna.distributions import BaseDistribution
from optuna.importance import FanovaImportanceEvaluator
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState, create_trial

from pipelines.inference.description import EXPORT_VERSION
from search.record import SHARED, Record, Row, column_of
from search.sampler.sampler import distribution_of
from search.sweep.space import Range

if TYPE_CHECKING:
    import pandas as pd

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


def importances(space: Row, keys: Sequence[str], trials: pd.DataFrame) -> dict[str, float]:
    """fANOVA's shares, which sum to 1. `trials` are complete, with a column for each of `keys`.

    Optuna's default, PED-ANOVA, seldom finds a listed setting that decides a small sweep.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: d for key, d in _distributions(space).items() if key in keys}
    columns, draw = {}, random.Random(0)
    for key in keys:
        # A trial in which the setting has no effect has no value for it. Fill in a random one,
        # which adds no information.
        stand_ins = [None] if None in space[key] else trials[key].dropna().tolist()
        pairs = zip(trials[key], trials[key].notna(), strict=True)
        columns[key] = [value if known else draw.choice(stand_ins) for value, known in pairs]
    study = optuna.create_study(direction="maximize")
    for at, score in enumerate(trials["score"]):
        policy = {key: columns[key][at] for key in keys}
        study.add_trial(create_trial(value=score, params=policy, distributions=distributions))
    evaluator = FanovaImportanceEvaluator(n_trees=24, max_depth=6, seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def journal_of(record: Record) -> bytes:
    """An Optuna journal file with one study per scope, since scores compare only within a scope."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = _distributions(record.last_launch().settings["space"])
    curves, scopes = _curves(record), defaultdict(list)
    for row in sorted(record.rows("trials"), key=lambda row: row["trial_id"]):
        policy = {k: row[column_of(k)] for k in distributions if row[column_of(k)] is not None}
        details = {"trial_id": row["trial_id"], "status": row["status"], "seconds": row["seconds"]}
        trial = create_trial(
            state=_STATES.get(row["status"], TrialState.FAIL),
            value=row["score"],
            params=policy,
            distributions={key: distributions[key] for key in policy},
            intermediate_values=curves[row["trial_id"]],
            user_attrs=details,
        )
        trial.datetime_complete = ended = row["finished_at"].astimezone().replace(tzinfo=None)
        trial.datetime_start = ended - timedelta(seconds=row["seconds"])
        scopes[row["scope"]].append(trial)
    with tempfile.TemporaryDirectory() as folder:
        storage = JournalStorage(JournalFileBackend(str(file := Path(folder, "journal"))))
        for scope, trials in (scopes or {SHARED: []}).items():
            name = record.folder.name
            title = name if scope == SHARED else f"{name} on {scope}"
            study = optuna.create_study(storage=storage, study_name=title, direction="maximize")
            study.set_user_attr("augtune_export_version", EXPORT_VERSION)
            study.add_trials(trials)
        # Without the writer's random name, the same record gives the same bytes.
        with file.open("rb") as lines:
            entries = (json.loads(line) | {"worker_id": "augtune"} for line in lines)
            return "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()


def _distributions(space: Row) -> dict[str, BaseDistribution]:
    return {
        key: distribution_of(Range(**dimension) if isinstance(dimension, dict) else dimension)
        for key, dimension in space.items()
    }


def _curves(record: Record) -> Mapping[int, dict[int, float]]:
    """By trial and epoch, the mean score of its splits."""
    epochs = record.read("epochs", ["trial_id", "epoch", "score"]).drop_null()
    means = epochs.group_by(["trial_id", "epoch"], use_threads=False).aggregate([("score", "mean")])
    curves: dict[int, dict[int, float]] = defaultdict(dict)
    for row in means.sort_by("epoch").to_pylist():
        curves[row["trial_id"]][row["epoch"]] = row["score_mean"]
    return curves
