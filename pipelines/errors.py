"""The exception for mistakes that the user can fix, and helpers for its messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(Exception):
    """A problem with the settings, the data or the machine. The message says how to fix it."""


def listing(lines: Sequence[str], most: int = 20) -> str:
    """An indented list for a message, cut after `most` lines."""
    shown = [*lines[:most], *([f"... and {len(lines) - most:,} more"] if len(lines) > most else [])]
    return "".join(f"\n  {line}" for line in shown)


def did_you_mean(given: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence to append to a message, or "" if no name's similarity reaches `likeness` (0 to 1).

    A dotted name is also matched by its last part, so `epochs` finds `train.epochs`.
    """
    names, strict = list(known), max(likeness, 0.75)
    ends = {name.rpartition(".")[2]: name for name in sorted(names, key=len, reverse=True)}
    close = (
        get_close_matches(given.lower(), names, 1, strict)
        or [ends[end] for end in get_close_matches(given.rpartition(".")[2], ends, 1, strict)]
        or get_close_matches(given, names, 1, likeness)
    )
    return f" Did you mean {close[0]}?" if close else ""
