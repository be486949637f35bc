"""The mean and standard deviation by which a network's input is normalised."""

import math
import re
from dataclasses import dataclass
from typing import Self

Channels = tuple[float, ...]


@dataclass(frozen=True)
class Normalisation:
    """Per-channel RGB statistics, for pixels in [0, 1]."""

    mean: Channels
    std: Channels

    @classmethod
    def of(cls, mean: object, std: object) -> Self:
        """Parses `mean` and `std`: each is three numbers, or one for all, in a list or a string."""
        means, stds = _channels(mean), _channels(std)
        if min(stds) < 1e-4:
            raise ValueError("should have standard deviations above 0")
        return cls(means, stds)

    def is_close(self, other: "Normalisation") -> bool:
        """Whether they are equal up to half-precision rounding."""
        pairs = zip(self.mean + self.std, other.mean + other.std, strict=True)
        return all(math.isclose(a, b, rel_tol=4e-3, abs_tol=1e-6) for a, b in pairs)

    def __str__(self) -> str:
        """The text that `source.normalisation` accepts."""
        if name := next((name for name, known in NAMED.items() if known == self), None):
            return name
        return " / ".join(" ".join(f"{v:.8g}" for v in part) for part in (self.mean, self.std))


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
NAMED = {
    "imagenet": IMAGENET,
    "inception": Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "clip": Normalisation(
        (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    ),
    "none": Normalisation((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}


def parse_normalisation(text: str) -> Normalisation:
    """A name, or ``MEAN / STD``."""
    if known := NAMED.get(text.strip().lower()):
        return known
    mean, slash, std = text.partition("/")
    if not slash:
        raise ValueError(
            f"should be {', '.join(NAMED)}, or the mean and the standard deviation, "
            "as in 0.4 0.5 0.6 / 0.2 0.2 0.2"
        )
    found = Normalisation.of(mean, std)
    if max(found.mean) > 1:
        raise ValueError("should be for pixels from 0 to 1: divide the mean and std by 255")
    return found


def _channels(given: object) -> Channels:
    values = re.findall(r"[^\s,\[\]()]+", given) if isinstance(given, str) else given
    try:
        numbers = tuple(map(float, values if isinstance(values, list | tuple) else [values]))  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError("should have one or three numbers for the mean, and likewise for the std")
    return numbers * (3 // len(numbers))
