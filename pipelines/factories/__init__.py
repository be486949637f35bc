"""Users' own networks and transforms, named as ``module:factory``."""

from pipelines.factories.finding import Factory, build_module, code_key, factory, is_factory, named
from pipelines.factories.shipping import own_code, packed, unpack

__all__ = [
    "Factory",
    "build_module",
    "code_key",
    "factory",
    "is_factory",
    "named",
    "own_code",
    "packed",
    "unpack",
]
