"""The hyperparameter search: sweep settings, scheduling on Ray Tune, results and the verdict.

The public names load when they are first used, so importing this brings in neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipelines.errors import InputError
    from pipelines.inference.policy import load_policy
    from pipelines.inference.prediction import load_model
    from search.api import tune
    from search.results import Results

__all__ = ["InputError", "Results", "load_model", "load_policy", "tune"]

_HOMES = {
    "InputError": "pipelines.errors",
    "Results": "search.results",
    "load_model": "pipelines.inference.prediction",
    "load_policy": "pipelines.inference.policy",
    "tune": "search.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'search' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *globals()]
