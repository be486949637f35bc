"""Records a launch: one start or restart of a sweep.

It refuses changes of settings, data or code that would make new results incomparable with old ones.
"""

import json
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.errors import InputError, listing
from pipelines.fields import flatten
from pipelines.settings import SOURCE_LOCATIONS
from pipelines.storage import Location
from search.engine import earlier_release
from search.inputs import Inputs
from search.inputs.fingerprints import CODE_OF
from search.record import FORMAT_VERSION, Launch, Record
from search.sweep import Sweep
from search.sweep.space import type_of

# These may change between launches. They decide which runs happen, where, or what they are compared
# with, but not a run's result.
MAY_CHANGE = ("resources", "cache", "published", "policies", "minutes")
FIXED_IN_SEARCH = ("metric", "combine", "scope", "seed")
PACKAGES = (
    "augtune",
    "torch",
    "torchvision",
    "timm",
    "ray",
    "optuna",
    "numpy",
    "pillow",
    "scikit-learn",
)


def refuse_changed_settings(record: Record, sweep: Sweep) -> None:
    if not (launches := record.launches()):
        return
    sweep = earlier_release.with_recorded_names(sweep, launches)
    before, now = (
        _comparable(earlier_release.with_recorded_probe_layer(one, launches))
        for one in (launches[0].sweep, sweep)
    )
    changes = [
        f"{key} was {_shown(before, key)} and is now {_shown(now, key)}"
        for key in dict.fromkeys([*before, *now])
        if before.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(
            f"{record.folder} holds a sweep with other settings, so new results would not be "
            "comparable. Change these back, or choose another --out:" + listing(changes)
        )


def inputs_for(record: Record, sweep: Sweep, cache: Location | None = None) -> Inputs:
    """The sweep's inputs, under the names and keys that `record` already has for them."""
    launches = record.launches()
    sweep = earlier_release.with_recorded_names(sweep, launches)
    sweep = earlier_release.with_recorded_probe_layer(sweep, launches)
    return Inputs(sweep, cache, earlier_release.recorded_code_keys(launches))


def begin_launch(record: Record, sweep: Sweep, inputs: Inputs) -> None:
    launches, fingerprints = record.launches(), inputs.fingerprints()
    inputs.launch_notes = earlier_release.check_recorded_code(record, inputs, launches)
    for launch in launches:
        for name, fingerprint in launch.fingerprints.items():
            if name.startswith(CODE_OF) and earlier_release.is_from_release(launch):
                continue
            if fingerprints.get(name, fingerprint) != fingerprint:
                raise InputError(
                    f"{name} has changed since the sweep in {record.folder} began, so new results "
                    "would not be comparable. Restore the files, or choose another --out."
                )
    if launches:
        record.add_missing_tables()
        record.discard_incomplete()
    else:
        record.create({key: type_of(key, dimension) for key, dimension in sweep.space.items()})
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    settings, datasets = inputs.sweep.model_dump(mode="json"), inputs.data.summary()
    launch = Launch(FORMAT_VERSION, datetime.now(UTC), settings, fingerprints, datasets, versions)
    record.append("launches", [launch.row()])
    record.replace("examples", _examples(inputs))


def _comparable(sweep: Sweep) -> dict[str, Any]:
    """The settings that affect results. Paths are left out, since fingerprints cover their content."""
    content = sweep.model_dump(mode="json", exclude={*MAY_CHANGE, "data", "space", "search"})
    content["search"] = sweep.search.model_dump(include=set(FIXED_IN_SEARCH))
    content["data"] = {
        str(at): reader.model_dump(exclude=reader.locations())
        | reader.overrides
        | {"overrides": {}, "name": reader.title}
        for at, reader in enumerate(sweep.data)
    }
    content["starts"] = "a list or auto" if sweep.starts else None
    flat = flatten(content)
    for key in SOURCE_LOCATIONS:
        flat[key] = bool(flat[key])
    for key, dimension in sweep.model_dump(mode="json")["space"].items():
        flat[f"space.{key}"] = (
            sorted(dimension, key=str) if isinstance(dimension, list) else dimension
        )
    return flat


def _shown(settings: dict[str, Any], key: str) -> str:
    return "not set" if settings.get(key) is None else json.dumps(settings[key], ensure_ascii=False)


def _examples(inputs: Inputs) -> pa.Table:
    """The examples that any run is scored on."""
    tables = []
    for name, dataset in inputs.data.datasets.items():
        parts = [rows for split in dataset.splits.values() for rows in split.scored(True).values()]
        rows = np.unique(np.concatenate(parts))
        table = dataset.collection.manifest.take(rows)
        extra = {"dataset": [name] * len(rows), "example": rows, "cluster": dataset.clusters[rows]}
        for column, values in extra.items():
            table = table.append_column(column, pa.array(values))
        tables.append(table)
    return pa.concat_tables(tables)
