"""Loads an exported model, and labels images as the sweep did when it scored it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import UnidentifiedImageError
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from pipelines.errors import InputError
from pipelines.factories import Factory
from pipelines.images.decode import load
from pipelines.images.views import evaluation_view
from pipelines.inference.description import METADATA_KEY, MODEL_FILE, Description
from pipelines.models.zoo import load_trained
from pipelines.storage import Location
from pipelines.storage.cache import local_path

BATCH = 64
# A path, or a mapping with `path` and perhaps `box`, `frame` and `shift`, as in a manifest.
Example = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Prediction:
    """The predicted class of one image.

    `score` is a network's probability, or a probe's SVM margin. An unreadable file has only
    `error`.
    """

    predicted: str | None
    score: float | None
    error: str | None = None


class Predictor(nn.Module):
    """Maps preprocessed float images ``(B, 3, S, S)`` in [0, 1] to a score for each of `classes`."""

    def __init__(self, description: Description, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.description, self.classes = description, description.classes
        self.settings = description.run_settings()
        self.view = evaluation_view(self.settings)
        self.network = load_trained(self.settings, len(self.classes), state)
        self.eval()

    def forward(self, pictures: Tensor) -> Tensor:
        return self.network(self.view(pictures))

    def predict(self, examples: Iterable[Example] | Example) -> Iterator[Prediction]:
        """Yields one prediction for each example, in order."""
        given: Any = [examples] if isinstance(examples, str | os.PathLike | Mapping) else examples
        waiting = iter(given)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while pictures := list(pool.map(self._load_image, islice(waiting, BATCH))):
                answers = self._predict_batch([p for p in pictures if isinstance(p, np.ndarray)])
                for picture in pictures:
                    yield (
                        Prediction(None, None, picture)
                        if isinstance(picture, str)
                        else next(answers)
                    )

    def _load_image(self, example: Example) -> np.ndarray | str:
        """The preprocessed image, or an error message if it cannot be read."""
        row = dict(example) if isinstance(example, Mapping) else {"path": example}
        row["path"] = Location(row["path"]).uri
        try:
            return load(row, self.settings.preprocessing)
        except UnidentifiedImageError:
            return "the file is not an image in a supported format"
        except Exception as error:  # A damaged file can raise many types of exception.
            return getattr(error, "strerror", None) or str(error)

    def _predict_batch(self, pictures: Sequence[np.ndarray]) -> Iterator[Prediction]:
        device = next(iter(self.state_dict().values())).device
        batch = (
            torch.from_numpy(np.stack(pictures)).to(device).permute(0, 3, 1, 2).float().div_(255)
        )
        with torch.no_grad():
            scores = self(batch)
        top_classes = scores.argmax(1)
        scores = scores.softmax(1) if self.settings.procedure.gives_probabilities else scores
        for index, score in zip(top_classes.tolist(), scores.amax(1).tolist(), strict=True):
            yield Prediction(self.classes[index], score)


def load_model(
    file: str | os.PathLike[str],
    device: str | None = None,
    *,
    network: Factory | str | None = None,
    allow_code: bool = False,
) -> Predictor:
    """Loads a `model.safetensors` from `augtune export`, given the file or its folder.

    The default device is a GPU if there is one. For a custom network, pass its factory as
    `network`, or set `allow_code` to import the factory that the file names.
    """
    place = Location(file) / MODEL_FILE if Location(file).is_dir() else Location(file)
    if not place.is_file():
        raise InputError(f"There is no {place}. `augtune export DIR` writes a sweep's model.")
    try:
        with safe_open(local_path(place, None), "pt") as content:
            text = (content.metadata() or {}).get(METADATA_KEY, "")
            state = {key: content.get_tensor(key) for key in content.keys()}  # noqa: SIM118
    except SafetensorError:
        raise InputError(f"{place} is not safetensors, or is cut short. Export it again.") from None
    description = Description.parse(text, "model", place)
    description = description.with_code("model", place, network, allow_code)
    try:
        predictor = Predictor(description, state)
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"The weights in {place} do not fit {description.settings.get('model')} as it is "
            f"defined here: {str(error)[:300]}"
        ) from None
    try:
        return predictor.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {device} cannot be used ({error}). Try cpu.") from None
