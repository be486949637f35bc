"""Exports the winning policy, its trained model and an Optuna study as files."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow.compute as pc
from safetensors import SafetensorError

from pipelines.errors import InputError, did_you_mean, listing
from pipelines.factories import is_factory
from pipelines.fields import Flat
from pipelines.inference.description import METADATA_KEY, MODEL_FILE, POLICY_FILE, Description
from pipelines.jobs import weights_file
from pipelines.settings import SOURCE_LOCATIONS, RunSettings
from pipelines.storage import Location
from search.query.names import SweepLocation
from search.record import Record, Row
from search.report import report_of
from search.verdict.evidence import Evidence
from search.verdict.judge import DATASET_WINNER, PolicyResult

if TYPE_CHECKING:
    from torch import Tensor

FILES = {"policy": POLICY_FILE, "model": MODEL_FILE, "study": "optuna.log"}


@dataclass(frozen=True)
class Choice:
    """A policy of the verdict on one split, with its runs, the best on val first."""

    policy: PolicyResult
    split: str
    runs: list[Row]
    settings: Flat  # the policy's own, on this split


def export(
    sweep: SweepLocation,
    to: Location | str | None = None,
    split: str | None = None,
    policy: str | None = None,
    only: Sequence[str] = (),
    force: bool = False,
    say: Callable[[str], None] = lambda text: None,
    refit: bool = False,
    allow_code: bool = False,
) -> dict[str, Location]:
    """Writes `FILES`, or `only` some, into `to` (by default the sweep's `export` folder).

    `split` defaults to the first, and `policy` to the recommended one. Only with `force` does
    it replace a file that holds something else. With `refit`, the model is trained again on all the
    labelled photos, which needs `allow_code` if the sweep names the user's own code.
    """
    record = sweep if isinstance(sweep, Record) else Record(Location(sweep))
    record.last_launch()
    if unknown := set(only) - set(FILES):
        raise InputError(f"There is no {min(unknown)} to export. Choose from {', '.join(FILES)}.")
    folder = Location(to) if to else record.folder / "export"
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --to a folder.")
    targets = {part: folder / name for part, name in FILES.items() if part in (only or FILES)}
    if refit and "model" not in targets:
        raise InputError("--refit trains the model again, so --only must include model.")
    contents, remarks = {}, []
    replaceable: dict[Location, bytes] = {}
    if targets.keys() - {"study"}:
        choice = choose(record, split, policy)
        remarks = list(_remarks(record, choice, split))
        if "policy" in targets:
            contents[targets["policy"]] = _policy(record, choice)
        if refit:
            if (file := targets["model"]).is_file() and not force:
                replaceable[file] = _model(record, choice)  # The record can give it again.
            contents[file], statement = _refitted_model(record, choice, allow_code, say)
            remarks.append(statement)
        elif "model" in targets:
            contents[targets["model"]] = _model(record, choice)
    if "study" in targets:
        from search.export.study import journal_of

        contents[targets["study"]] = journal_of(record)
    _write_all(contents, replaceable, force)
    for remark in remarks:
        say(remark)
    return targets


def _write_all(
    contents: Mapping[Location, bytes], replaceable: Mapping[Location, bytes], force: bool
) -> None:
    """Checks every target before writing any, so that a folder never mixes two exports."""
    if folders := [file for file in contents if file.is_dir()]:
        raise InputError(f"{folders[0]} is a folder. Choose another --to.")
    taken = [
        file
        for file, new in contents.items()
        if file.exists() and file.read_bytes() not in (new, replaceable.get(file))
    ]
    if taken and not force:
        raise InputError(
            "These files exist with other content. Choose another --to, or pass --force:"
            + listing([*map(str, taken)])
        )
    for file, content in contents.items():
        file.write_bytes(content)


def choose(record: Record, split: str | None = None, name: str | None = None) -> Choice:
    report, evidence = report_of(record), Evidence(record)
    if not report.recommended:
        raise InputError(
            f"{record.folder} has no verdict yet, so there is no winner. Finish it with "
            "`augtune run`, or export its trials with --only study."
        )
    split = split or next(iter(report.splits))
    if split not in report.splits:
        known = list(report.splits)
        raise InputError(f"--split: choose from {', '.join(known)}.{did_you_mean(split, known)}")
    own = report.splits[split]
    per_split = record.last_launch().settings["search"]["scope"] == "per_split"
    name = name or (own if per_split else report).recommended
    policies = {policy.name: policy for policy in own.policies}
    if winner := report.datasets[evidence.datasets[split]].named(DATASET_WINNER):
        policies[DATASET_WINNER] = winner
    if name not in policies:
        raise InputError(f"--policy: the verdict has no {name}. Choose from {', '.join(policies)}.")
    candidate = evidence.candidate(name, policies[name].trial_id, split)
    runs = sorted((evidence.runs[i] for i in candidate.runs[split]), key=lambda run: -run["score"])
    return Choice(policies[name], split, runs, candidate.policies[split])


def _described(record: Record, choice: Choice, kind: str, runs: list[Row]) -> Description:
    launch = record.last_launch()
    dataset = next(d for d in launch.datasets if choice.split in d.splits)
    whole = pc.field("run_id").isin([run["run_id"] for run in runs]) & pc.field("group").is_null()
    parts = record.read("scores").filter(whole).group_by("part").aggregate([("accuracy", "mean")])
    settings = json.loads(runs[0]["settings"])
    return Description(
        kind=kind,
        policy=choice.policy.name,
        trial_id=choice.policy.trial_id,
        split=choice.split,
        protocol=launch.settings["protocol"],
        synthetic=dataset.synthetic,
        accuracy={row["part"]: row["accuracy_mean"] for row in parts.sort_by("part").to_pylist()},
        classes=dataset.classes if kind == "model" else [],
        settings={key: value for key, value in settings.items() if key not in SOURCE_LOCATIONS},
    )


def _policy(record: Record, choice: Choice) -> bytes:
    description = _described(record, choice, "policy", choice.runs)
    return f"{description.model_dump_json(indent=2, exclude={'classes'})}\n".encode()


def _model(record: Record, choice: Choice) -> bytes:
    from pipelines.models.weights import run_weights

    folder, run_id = record.folder / "weights", choice.runs[0]["run_id"]
    try:
        state = run_weights(folder, run_id)
    except FileNotFoundError, SafetensorError:
        raise InputError(
            f"The weights in {weights_file(folder, run_id)} are missing or damaged. Restore the "
            "sweep's weights folder, or export with --only policy."
        ) from None
    return _serialised(state, _described(record, choice, "model", choice.runs[:1]))


def _refitted_model(
    record: Record, choice: Choice, allow_code: bool, say: Callable[[str], None]
) -> tuple[bytes, str]:
    """The file, and the statement in its description."""
    if (factories := record.last_launch().sweep.factories) and not allow_code:
        raise InputError(
            f"Training again would import and run {', '.join(factories)}. If you trust that code, "
            "pass --allow-code (allow_code=True)."
        )
    from search.export.refit import refit  # imports torch

    state, statement = refit(record, choice.settings, choice.runs[0], say)
    description = _described(record, choice, "model", choice.runs[:1])
    unmeasured = description.model_copy(update={"accuracy": {}, "refit": statement})
    return _serialised(state, unmeasured), statement


def _serialised(state: dict[str, Tensor], description: Description) -> bytes:
    from safetensors.torch import save

    # Use a single metadata key. safetensors writes several in arbitrary order, so the same export
    # would give different bytes.
    return save(state, {METADATA_KEY: description.model_dump_json()})


def _remarks(record: Record, choice: Choice, asked: str | None) -> Iterator[str]:
    policy, datasets = choice.policy, record.last_launch().datasets
    trial = "" if policy.trial_id is None else f" (trial {policy.trial_id})"
    own_dataset = next(dataset for dataset in datasets if choice.split in dataset.splits)
    name = own_dataset.name if own_dataset.one_model else choice.split
    yield f"Exported {policy.name}{trial} on {name}."
    if not asked and (count := sum(1 if d.one_model else len(d.splits) for d in datasets)) > 1:
        yield f"That is the first of {count} splits. Choose another with --split."
    settings = json.loads(choice.runs[0]["settings"])
    if own := [n for key in ("model", "transform") if is_factory(n := settings.get(key) or "")]:
        yield (
            "The files refer to your own code but do not contain it. "
            f"Keep {' and '.join(own)} with them."
        )
    if not RunSettings.from_recorded(settings).augments:
        yield "This model was trained without augmentation, so the exported policy changes no image."
