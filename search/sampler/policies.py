"""Enumerates or samples the policies in a sweep's search space."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from pipelines.fields import Flat, Value
from pipelines.settings import SWITCHES
from search.sweep import Sweep
from search.sweep.space import Dimension, Range, contains, values_of


class Policies:
    """A policy holds only the searched settings that have an effect in it."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.space = sweep, sweep.space
        self.switches = [key for key in SWITCHES if key in self.space]
        self.keys = self.switches + [key for key in self.space if key not in self.switches]
        self.axes = {key: Axis(self.space[key]) for key in self.keys}
        self.finite = all(axis.values is not None for axis in self.axes.values())
        self._effects: dict[tuple[Value, ...], bool] = {}

    def has_effect(self, key: str, chosen: Flat) -> bool:
        """`chosen` holds the settings before `key`. Only its switches matter, so this is cached."""
        case = (key, *(chosen.get(switch, "") for switch in self.switches))
        if case not in self._effects:
            self._effects[case] = self.sweep.has_effect(key, chosen)
        return self._effects[case]

    def restrict(self, point: Flat) -> Flat:
        """The settings of `point` that lie in the space and have an effect."""
        policy: Flat = {}
        for key in self.keys:
            inside = key in point and contains(self.space[key], point[key])
            if inside and self.has_effect(key, policy):
                policy[key] = point[key]
        return policy

    def at(self, positions: Sequence[float]) -> Flat:
        """The policy at a position from 0 to 1 on each key's axis."""
        policy: Flat = {}
        for key, position in zip(self.keys, positions, strict=True):
            if self.has_effect(key, policy):
                policy[key] = self.axes[key].value_at(position)
        return policy

    def each(self, random: np.random.Generator | None = None) -> Iterator[Flat]:
        """Every policy of a finite space, once: in order, or shuffled by `random`."""

        def completions(chosen: Flat, keys: Sequence[str]) -> Iterator[Flat]:
            if not keys:
                yield chosen
            elif not self.has_effect(keys[0], chosen):
                yield from completions(chosen, keys[1:])
            else:
                values = self.axes[keys[0]].values or ()
                for index in random.permutation(len(values)) if random else range(len(values)):
                    yield from completions(chosen | {keys[0]: values[int(index)]}, keys[1:])

        return completions({}, self.keys)

    def count(self, most: int) -> int | None:
        """How many policies there are, or None for more than `most`."""
        if not self.finite:
            return None
        count = sum(1 for _ in islice(self.each(), most + 1))
        return count if count <= most else None


class Axis:
    """Maps a setting's values to positions from 0 to 1.

    A list of numbers is evenly spaced in rising order, since its author has chosen the scale.
    """

    def __init__(self, dimension: Dimension) -> None:
        self.values = values_of(dimension)
        self.range = dimension if isinstance(dimension, Range) else None
        self.listed = [] if isinstance(dimension, Range) else list(dimension)
        self.ordered = all(isinstance(value, int | float) for value in self.listed)
        if self.ordered:
            self.listed.sort()

    def position_of(self, value: Value) -> float:
        if self.range is None:
            return self.listed.index(value) / max(1, len(self.listed) - 1)
        assert isinstance(value, int | float)
        scale = math.log if self.range.log else float
        low, high = scale(self.range.low), scale(self.range.high)
        return (scale(value) - low) / (high - low) if high > low else 0.0

    def value_at(self, position: float) -> Value:
        """The nearest value. Positions past either end give that end exactly."""
        position = min(max(float(position), 0.0), 1.0)
        if self.range is None:
            return self.listed[round(position * (len(self.listed) - 1))]
        low, high = self.range.low, self.range.high
        if position in (0, 1):
            return high if position else low
        if self.range.log:
            value = low * (high / low) ** position
            return round(value) if isinstance(low, int) else min(max(_rounded(value), low), high)
        if self.values is not None:
            return self.values[round(position * (len(self.values) - 1))]
        return min(max(_rounded(low + position * (high - low)), low), high)


def _rounded(number: float) -> float:
    """Rounds to six digits: enough to distinguish policies, and short enough to read and copy."""
    return float(f"{number:.6g}")
