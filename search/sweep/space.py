"""The search space: for each searched setting, a list of values or a range."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import TypeAdapter

from pipelines.fields import ARGUMENT_SECTIONS, Settings, Value, leaves
from pipelines.settings import RunSettings

MAX_VALUES = 10_000


class Range(Settings):
    """Inclusive at both ends. It holds whole numbers if its setting does."""

    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None


Dimension = list[Value] | Range
Space = dict[str, Dimension]


def type_of(key: str, dimension: Dimension) -> type:
    """bool, int, float or str: what the setting holds when it is not null."""
    if key.partition(".")[0] in ARGUMENT_SECTIONS:
        ends = (
            dimension.model_dump(exclude={"log"}).values()
            if isinstance(dimension, Range)
            else dimension
        )
        kinds = {type(value) for value in ends if value is not None}
        if len(kinds) > 1 and kinds != {int, float}:
            raise ValueError("should list values of one type")
        return float if float in kinds else next(iter(kinds), str)
    model: Any = RunSettings
    for name in key.split("."):
        model = model.model_fields[name].annotation
    while model not in (bool, int, float, str):
        model = get_args(model)[0]
        if isinstance(model, str):
            return str
    return model


def dimension_of(key: str, given: object) -> Dimension:
    """Checks and converts what a sweep gives for `key`. Raises ValueError."""
    leaf = leaves(RunSettings)[key]
    if isinstance(given, Mapping | Range):
        return _range_of(key, dict(given), leaf)
    if isinstance(given, str) or not isinstance(given, Sequence) or not given:
        raise ValueError("should be a list such as [1, 2], or a range such as {low: 1, high: 2}")
    values = [leaf.validate_python(value) for value in given]
    type_of(key, values)
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice")
    return values


def _range_of(key: str, given: dict[str, Any], leaf: TypeAdapter[Any]) -> Range:
    named = (
        ("low", "high", "step") if key.partition(".")[0] in ARGUMENT_SECTIONS else ("low", "high")
    )
    ends = {end: leaf.validate_python(given[end]) for end in named if given.get(end) is not None}
    kind = type_of(key, list(ends.values()))
    if kind not in (int, float):
        raise ValueError("is not a number, so it should be a list")
    numbers: dict[str, Any] = {end: kind(value) for end, value in ends.items()}
    if given.get("step") is not None:
        numbers["step"] = TypeAdapter(kind).validate_python(given["step"])
    bounds = Range.model_validate(given | numbers)
    if bounds.low > bounds.high:
        raise ValueError("has its low above its high")
    if bounds.log and (bounds.low <= 0 or bounds.step):
        raise ValueError("can be log only with a low above 0 and no step")
    if bounds.step is not None:
        steps = (bounds.high - bounds.low) / bounds.step if bounds.step > 0 else math.inf
        if steps > MAX_VALUES or not math.isclose(steps, round(steps)):
            raise ValueError(f"needs a step that divides it into {MAX_VALUES:,} parts or fewer")
    if kind is int and bounds.high - bounds.low <= MAX_VALUES:
        for value in values_of(bounds) or ():
            leaf.validate_python(value)
    return bounds


def values_of(dimension: Dimension) -> Sequence[Value] | None:
    """Every value, or None for a continuous range."""
    if not isinstance(dimension, Range):
        return dimension
    low, high, step = dimension.low, dimension.high, dimension.step
    if isinstance(low, int) and isinstance(high, int):
        return range(low, high + 1, int(step or 1))
    if step:
        return [round_step(low + step * index) for index in range(round((high - low) / step) + 1)]
    return [low] if low == high else None


def extremes_of(dimension: Dimension) -> Sequence[Value]:
    """The smallest and largest numbers and all other values: enough to reveal any conflict."""
    if isinstance(dimension, Range):
        return [dimension.low, dimension.high]
    numbers = [value for value in dimension if isinstance(value, int | float)]
    others = [value for value in dimension if not isinstance(value, int | float)]
    return [*dict.fromkeys([min(numbers), max(numbers)] if numbers else []), *others]


def contains(dimension: Dimension, value: Value) -> bool:
    if (values := values_of(dimension)) is not None:
        return value in values
    assert isinstance(dimension, Range)
    return isinstance(value, int | float) and dimension.low <= value <= dimension.high


def round_step(number: float) -> float:
    """Rounds away floating-point error, so that the same step of a range always gives the same key."""
    return float(f"{number:.12g}")
