"""Turns a draft into a `Sweep`, or names every setting that is wrong and the fix."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, get_args

from pydantic import ValidationError

from pipelines.datasets import AnyReader
from pipelines.errors import InputError, did_you_mean, listing
from pipelines.fields import (
    ARGUMENT_SECTIONS,
    Flat,
    Value,
    flatten,
    leaves,
    nest,
    on_split,
    splits_named,
)
from pipelines.settings import METHODS, RunSettings, is_built, turned_on_by
from pipelines.settings.sections.network import names_weights, weights_conflict
from search.sweep.baselines import BASELINES
from search.sweep.settings import ALL_POLICIES, DEFAULT_MINUTES, Sweep
from search.sweep.space import Range, dimension_of, values_of
from search.sweep.starts import MAX_STARTS, is_start_key, names_network

READERS = {
    get_args(reader.model_fields["kind"].annotation)[0]: reader
    for reader in get_args(get_args(AnyReader)[0])
}
OVERRIDABLE = ("method", "train", "probe", "head", "prime", "zoom", "margin", "resize")
MAX_VARIANTS = 10_000


def validated(draft: Mapping[str, Any], name: str) -> Sweep:
    checker = _Checker()
    content = checker.content(draft)
    if not checker.faults:
        sweep = checker.attempt("", Sweep.model_validate, content)
        if sweep and not (conflicts := list(dict.fromkeys(_conflicts(sweep)))):
            return sweep
        checker.faults += conflicts if sweep else []
    # An entry with several translations repeats its errors.
    faults = list(dict.fromkeys(checker.faults))
    raise InputError(f"{name}: {faults[0]}" if len(faults) == 1 else f"{name}:{listing(faults)}")


class _Checker:
    def __init__(self) -> None:
        self.faults: list[str] = []

    def content(self, draft: Mapping[str, Any]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        space: dict[str, Any] = {}
        policies: dict[str, dict[str, Any]] = {}
        for key, value in draft.items():
            section, _, rest = key.partition(".")
            emptied = value is None or value == {}
            if section == "space" and rest:
                if value is not None and self._known(rest, leaves(RunSettings), "space."):
                    space[rest] = self.attempt(key, partial(dimension_of, rest), value)
            elif section == "policies" and rest:
                name, _, setting = rest.partition(".")
                given = policies.setdefault(name, {})
                if setting and value != {}:
                    given[setting] = value
                elif not emptied:
                    self.faults.append(f"{key} should hold `key: value` settings, got {value!r}")
            elif key == "data" and isinstance(value, list):
                plain[key] = [
                    self._entry(f"data.{at}", variant)
                    for at, entry in enumerate(value)
                    for variant in _translations(entry)
                ]
            elif key == "starts" and value is not None:
                plain[key] = self._starts(value)
            elif key == "published" and isinstance(value, list):
                plain[key] = [self._published(entry) for entry in value]
            elif key in ("space", "policies", *ARGUMENT_SECTIONS) or any(
                k.startswith(f"{key}.") for k in leaves(Sweep)
            ):
                if not emptied:
                    self.faults.append(f"{key} should hold `key: value` settings, got {value!r}")
            elif key in leaves(Sweep) or self._known(key, [*leaves(Sweep), "extends"]):
                plain[key] = value
        policies = {
            name: self._policy(f"policies.{name}", given) for name, given in policies.items()
        }
        mentioned = [*plain, *space]
        kinds = ["source.kind" in keys for keys in (mentioned, *policies.values())]
        kinds.append(names_weights(str(plain.get("model"))))
        if any(key.startswith("source.") for key in mentioned) and not any(kinds):
            self.faults.append(
                "source.kind is missing, so runs would start from random weights. "
                "Set it to published, file, robust, pretrain or none."
            )
        empty = [f"{key}." for key, value in draft.items() if value == {}]
        if plain.get("starts"):
            minutes = DEFAULT_MINUTES if plain.get("minutes") is None else plain["minutes"]
            plain = {"method": "lp_ft"} | plain | {"minutes": minutes}
        method = METHODS.get(str(plain.get("method")))
        implied = {**(method.recipe if method else {}), **turned_on_by([*mentioned, *empty])}
        return nest(implied | plain) | {
            "space": space,
            "policies": policies,
        }

    def attempt(self, key: str, convert: Callable[[Any], Any], value: object) -> Any:
        try:
            return convert(value)
        except ValidationError as error:
            self.faults += dict.fromkeys(_describe(key, fault) for fault in error.errors())
        except ValueError as error:
            self.faults.append(f"{key} {error}, got {value}")
        return None

    def _known(self, key: str, known: Iterable[str], prefix: str = "") -> bool:
        if key not in known:
            self.faults.append(f"{prefix}{key} is not a setting.{did_you_mean(key, known)}")
        return key in known

    def _setting(self, prefix: str, key: str, value: object) -> Any:
        if self._known(key, leaves(RunSettings), prefix):
            return self.attempt(prefix + key, leaves(RunSettings)[key].validate_python, value)
        return None

    def _policy(self, where: str, given: Mapping[str, Any]) -> dict[str, Any]:
        policy: dict[str, Any] = {}
        for key, value in flatten(given).items():
            setting, _, split = key.rpartition(".")
            if setting in leaves(RunSettings):
                if not isinstance(policy.get(setting), dict):
                    policy[setting] = {}
                policy[setting][split] = self._setting(f"{where}.", setting, value)
            else:
                policy[key] = self._setting(f"{where}.", key, value)
        return policy | {k: value for k, value in turned_on_by(policy).items() if k not in policy}

    def _starts(self, given: object) -> object:
        if given == "auto":
            return "auto"
        entries = given if isinstance(given, list | tuple) else [given]
        if not 0 < len(entries) <= MAX_STARTS:
            self.faults.append(f"starts should be auto, or list 1 to {MAX_STARTS} networks.")
            return None
        return [self._start(f"starts.{at}", entry) for at, entry in enumerate(entries)]

    def _start(self, where: str, entry: object) -> Flat:
        given = flatten(entry) if isinstance(entry, Mapping) else {"model": entry}
        start = {k: self._setting(f"{where}.", k, v) for k, v in given.items() if v is not None}
        if "model" not in start:
            self.faults.append(f"{where} needs a model, such as resnet18.tv_in1k.")
        for key in start:
            if key in leaves(RunSettings) and not is_start_key(key):
                self.faults.append(f"{where}.{key} cannot differ between starts. Set it above.")
        if "source.kind" not in start and start.keys() & {"source.path", "source.epsilon"}:
            self.faults.append(f"{where}.source.kind is missing. Set it to file or robust.")
        return start

    def _published(self, entry: object) -> object:
        if not isinstance(entry, dict) or not isinstance(entry.get("where"), Mapping):
            return entry
        where = flatten(entry["where"]).items()
        return entry | {"where": {k: self._setting("published.where.", k, v) for k, v in where}}

    def _entry(self, where: str, entry: object) -> Any:
        kind = entry.get("kind") if isinstance(entry, dict) else None
        if not isinstance(entry, dict) or str(kind) not in READERS:
            hint = did_you_mean(str(kind), READERS) if kind else ""
            self.faults.append(f"{where} needs a kind among {', '.join(READERS)}.{hint}")
            return None
        fields, own = READERS[kind].model_fields, {}
        overrides = dict(entry.get("overrides") or {})
        for key, value in entry.items():
            is_field = key in fields and not (key in OVERRIDABLE and isinstance(value, Mapping))
            if not is_field and key.split(".")[0] in OVERRIDABLE:
                overrides |= flatten({key: value})
            elif value is not None and self._known(key, [*fields, *OVERRIDABLE], f"{where}."):
                own[key] = value
        own["overrides"] = self._policy(where, overrides)
        return self.attempt(where, READERS[kind].model_validate, own)


def _translations(entry: object) -> list[object]:
    if isinstance(entry, dict) and isinstance(shares := entry.get("translate"), list | tuple):
        return [entry | {"translate": share} for share in shares or [0]]
    return [entry]


def _describe(prefix: str, fault: Any) -> str:
    key = ".".join(str(part) for part in (prefix, *fault["loc"]) if part != "")
    if fault["type"] == "missing":
        return f"{key} is missing. Add it to the sweep, or pass --set {key}=..."
    if fault["type"] == "extra_forbidden":
        return f"{key} is not a setting.{did_you_mean(str(fault['loc'][-1]), Range.model_fields)}"
    rule = re.sub("^(Input|Value error,|List|String) |, unable to parse.*", "", fault["msg"])
    value = fault["input"]
    comma = isinstance(value, str) and re.fullmatch("[0-9]+,[0-9]+", value)
    return f"{key} {rule}, got {value!r}" + (". Write decimals with a point." if comma else "")


def _conflicts(sweep: Sweep) -> Iterator[str]:
    for title, count in Counter(reader.title for reader in sweep.data).items():
        if count > 1:
            yield f"{count} datasets are named {title}. Give each its own name."
    for name in sweep.policies:
        if name in (*BASELINES, ALL_POLICIES, "searched", "dataset_winner") or name.startswith(
            "trial "
        ):
            yield f"policies.{name}: that name is taken. Choose another."
    for name in sweep.baselines:
        if name not in sweep.known_baselines:
            hint = did_you_mean(name, sweep.known_baselines)
            yield f"search.baselines: {name} is not among {', '.join(sweep.known_baselines)}.{hint}"
    yield from _race_conflicts(sweep)
    if not sweep.searches and not sweep.baselines:
        yield "there is nothing to run: give a space, or name a policy in search.baselines."
    yield from _weights_without_a_source(sweep)
    ranges = [key for key, dimension in sweep.space.items() if isinstance(dimension, Range)]
    sourced = any(base["source.kind"] != "none" for _, base in sweep.bases)
    if built := [k for k in ranges if is_built(k) or (sourced and k.startswith("model_args."))]:
        yield f"space.{built[0]} should be a list: each value needs an image store or source model."
        return
    for key in ranges:
        if sweep.search.sampler == "grid" and values_of(sweep.space[key]) is None:
            yield f"space.{key} is continuous, so a grid needs a step or a list for it."
    lists = [values_of(sweep.space[key]) or () for key in sweep.space if is_built(key)]
    if math.prod(map(len, lists)) > MAX_VARIANTS:
        yield f"the search space needs more than {MAX_VARIANTS:,} image stores and source models."
        return
    for policy in sweep.edge_cases() if sweep.searches else ():
        if conflict := _conflict_in(sweep, policy):
            yield (
                f"the search space includes invalid settings: {conflict}"
                if sweep.space
                else conflict
            )
            return


def _weights_without_a_source(sweep: Sweep) -> Iterator[str]:
    """A run's settings cannot tell a written `source.kind: none` from the default, but a sweep can."""
    written: list[Value] = [sweep.source.kind] if "kind" in sweep.source.model_fields_set else []
    models = values_of(sweep.space.get("model", [sweep.model])) or ()
    cases = [(models, values_of(sweep.space.get("source.kind", written)) or ())]
    for policy in sweep.policies.values():
        for split in (None, *splits_named(policy)):
            own = on_split(policy, split)
            cases.append(([own["model"]] if "model" in own else models, [own.get("source.kind")]))
    for own_models, own_kinds in cases:
        for model in map(str, own_models):
            if "none" in own_kinds and names_weights(model):
                yield weights_conflict(model, "source.kind", "none")


def _race_conflicts(sweep: Sweep) -> Iterator[str]:
    varied = {f"space.{key}": key for key in sweep.space}
    varied |= {f"policies.{name}.{k}": k for name, own in sweep.policies.items() for k in own}
    for where, key in varied.items():
        if key == "max_images":
            yield f"{where}: all policies are scored on the same images, so give it one value."
        elif sweep.starts and (is_built(key) or is_start_key(key)):
            yield f"{where}: with starts, the race chooses the network. List it under starts."
        elif sweep.starts and where == "space.method":
            yield f"{where}: with starts, the frozen network competes with the one in `method`."
    if not sweep.starts:
        return
    if sweep.starts != "auto" and names_network(sweep.fixed):
        yield "model and starts both name networks. Move model and source into the list of starts."
    if sweep.search.scope == "per_split":
        yield "starts chooses one network for all splits, so search.scope must be shared."
    for start in sweep.checked_starts:
        if start["source.kind"] == "pretrain":
            yield "starts cannot be pre-trained here. Remove starts, or give the weights as a file."
        elif (start["model"], start["source.kind"]) == ("small", "published"):
            yield "starts need pre-trained weights, and small has none. Use a timm name."


def _conflict_in(sweep: Sweep, policy: Flat) -> str | None:
    conflicts = (settings.conflict() for _, settings in sweep.settings_by_dataset(policy))
    return next(filter(None, conflicts), None)
