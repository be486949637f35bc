"""Continues a sweep that augtune 0.1.0 recorded.

That release hashed a user's code from its bytecode, which cannot be repeated on another Python, and
put the hash into run ids. Such a sweep keeps its names and keys, so that its runs are found again,
and its networks are compared with the weights that it stored.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from pipelines.errors import InputError, listing
from pipelines.factories import code_key, factory, is_factory
from pipelines.factories.finding import register
from pipelines.keys import key_of
from pipelines.settings import RunSettings
from search.inputs import Inputs
from search.inputs.fingerprints import CODE_OF
from search.record import Launch, Record, Row
from search.sweep import Sweep

if TYPE_CHECKING:
    from torch import Tensor


def is_from_release(launch: Launch) -> bool:
    """Whether 0.1.0 wrote this launch. Later versions always record `source.normalisation`."""
    return "normalisation" not in launch.settings["source"]


def recorded_code_keys(launches: list[Launch]) -> dict[str, str] | None:
    """0.1.0's key for each factory, or None if it did not begin this sweep."""
    if not launches or not is_from_release(launches[0]):
        return None
    return {
        name.removeprefix(CODE_OF): key
        for launch in filter(is_from_release, launches)
        for name, key in launch.fingerprints.items()
        if name.startswith(CODE_OF)
    }


def with_recorded_probe_layer(sweep: Sweep, launches: list[Launch]) -> Sweep:
    """A sweep begun before `probe.default_layer` existed goes on probing the last stage."""
    if not launches or "default_layer" in launches[0].settings["probe"]:
        return sweep
    content = sweep.model_dump(mode="json")
    content["probe"]["default_layer"] = "last_stage"
    return Sweep.model_validate(content)


def with_recorded_names(sweep: Sweep, launches: list[Launch]) -> Sweep:
    """Renames each lambda or partial to the name, with 0.1.0's hash, recorded for the same setting."""
    content = sweep.model_dump(mode="json")
    renamed: dict[str, str] = {}
    for launch in filter(is_from_release, launches):
        for old, new in _paired_names(launch.settings, content):
            is_same = old.partition("@")[0] == new.partition("@")[0]
            if is_same and old != new and new not in renamed and old not in renamed.values():
                renamed[new] = old
    for new, old in renamed.items():
        register(old, factory(new), code_key(new))
    return Sweep.model_validate(_replaced(content, renamed)) if renamed else sweep


def _paired_names(before: Any, now: Any) -> Iterator[tuple[str, str]]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in (key for key in now if key in before):
            yield from _paired_names(before[key], now[key])
    elif isinstance(before, list) and isinstance(now, list | tuple):
        for pair in zip(before, now, strict=False):
            yield from _paired_names(*pair)
    elif isinstance(before, str) and isinstance(now, str) and is_factory(now) and "@" in now:
        yield before, now


def _replaced(content: Any, names: dict[str, str]) -> Any:
    if isinstance(content, dict):
        return {key: _replaced(value, names) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_replaced(value, names) for value in content]
    return names.get(content, content) if isinstance(content, str) else content


def check_recorded_code(record: Record, inputs: Inputs, launches: list[Launch]) -> list[str]:
    """Refuses a network that does not fit the stored weights, and says what is left unchecked.

    It is needed once for each factory: from then on the record has a key that can be compared.
    """
    later = {name for one in launches if not is_from_release(one) for name in one.fingerprints}
    recorded = recorded_code_keys(launches) or {}
    notes = []
    for name in (n for n in inputs.weights.code_keys if n in recorded and CODE_OF + n not in later):
        if _fits_stored_weights(record, inputs, name):
            checked = "Its layers have the shapes of the stored weights. Other changes"
        else:
            checked = "The sweep has no weights of it to compare shapes with, so changes"
        notes.append(
            f"augtune 0.1.0 recorded this sweep, and its hash of {name} cannot be compared with "
            f"today's. {checked} to its code since then could not be checked. Later ones will be."
        )
    return notes


def _fits_stored_weights(record: Record, inputs: Inputs, name: str) -> bool:
    """Raises if the network does not fit the stored weights. Returns False if none are stored.

    One file is read for each set of the factory's arguments.
    """
    from pipelines.models.zoo import shapes_in, shapes_of

    compared = set()
    for run in sorted(record.rows("runs"), key=lambda run: run["stage"] != "verdict"):
        flat = json.loads(run["settings"])
        if flat["model"] != name or run["dataset"] not in inputs.data.datasets:
            continue
        settings = RunSettings.from_recorded(flat)
        if (key := key_of(settings.model_args)) in compared:
            continue
        if not (state := _stored_weights(record, inputs, run)):
            continue
        compared.add(key)
        before = {k: v for k, v in shapes_in(state).items() if not k.startswith("probe.")}
        classes = len(inputs.data.datasets[run["dataset"]].collection.classes)
        has_head = settings.procedure.trains_network and run["stage"] == "verdict"
        now = shapes_of(settings, classes, with_head=has_head)
        if differences := [
            f"{key.removeprefix('network.')} was {before.get(key, 'absent')} "
            f"and is now {now.get(key, 'absent')}"
            for key in before | now
            if before.get(key) != now.get(key) and now.get(key, ()) is not None
        ]:
            raise InputError(
                f"{CODE_OF}{name} has changed since the sweep in {record.folder} began: the network "
                "does not fit the sweep's stored weights. Restore the code, or choose another --out:"
                + listing(differences, most=5)
            )
    return bool(compared)


def _stored_weights(record: Record, inputs: Inputs, run: Row) -> dict[str, Tensor] | None:
    """A verdict run's own weights, or the source model that a search run started from."""
    from safetensors.torch import load

    from pipelines.models.weights import run_weights

    with suppress(FileNotFoundError, SafetensorError):
        if run["stage"] == "verdict":
            return run_weights(record.folder / "weights", run["run_id"])
        if run["source_id"]:
            return load((inputs.cache / "sources" / f"{run['source_id']}.safetensors").read_bytes())
    return None
