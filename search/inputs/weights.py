"""The pre-trained weights that runs start from, fetched and converted when first asked for."""

from collections.abc import Iterable, Iterator, Mapping

from pipelines.factories import code_key, is_factory
from pipelines.keys import key_of
from pipelines.models.pretrained import Start, origin_of, ready_made
from pipelines.settings import RunSettings
from pipelines.storage import Location


class StartingWeights:
    """`factories` name all the user's code that the sweep calls. `release_keys` is as in `Inputs`."""

    def __init__(
        self, cache: Location, factories: Iterable[str], release_keys: Mapping[str, str] | None
    ) -> None:
        self._cache, self._release_keys = cache, release_keys
        self.code_keys = {name: code_key(name) for name in factories}
        self._starts: dict[str, Start | None] = {}
        self._shape_keys: dict[str, str] = {}

    def file_for(self, settings: RunSettings) -> Location | None:
        """The weights file that a run or its pre-training starts from, or None for random weights."""
        origin = origin_of(settings)
        if origin not in self._starts:
            is_old = settings.model in (self._release_keys or ())
            key = None if is_old or settings.source.kind != "file" else self.network_key(settings)
            keep_default = self._release_keys is not None
            self._starts[origin] = ready_made(settings, self._cache, key, keep_default)
        return start.file if (start := self._starts[origin]) else None

    def network_key(self, settings: RunSettings) -> str | None:
        """A cache key for the code and tensor shapes of a user's network. None for a built-in one."""
        if not is_factory(settings.model):
            return None
        recorded = (self._release_keys or {}).get(settings.model)
        return recorded or key_of(self.code_keys[settings.model], self.shape_key(settings))

    def shape_key(self, settings: RunSettings) -> str:
        """A hash of the tensor shapes.

        It catches changes outside the code, such as a width in a file.
        """
        from pipelines.models.zoo import shapes_of  # imports torch

        if (call := call_of(settings)) not in self._shape_keys:
            self._shape_keys[call] = key_of(shapes_of(settings))
        return self._shape_keys[call]

    def notes(self) -> Iterator[str]:
        yield from dict.fromkeys(s.note for s in self._starts.values() if s and s.note)


def call_of(settings: RunSettings) -> str:
    arguments = ", ".join(f"{key}={value!r}" for key, value in sorted(settings.model_args.items()))
    return f"{settings.model}({arguments})"
