"""An exported policy as a transform for any training loop."""

import os

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from pipelines.errors import InputError
from pipelines.factories import Factory
from pipelines.images.decode import preprocess_image
from pipelines.images.views import evaluation_view, training_view
from pipelines.inference.description import POLICY_FILE, Description
from pipelines.settings import RunSettings
from pipelines.storage import Location


class Policy(nn.Module):
    """Maps a PIL image, ``(3, H, W)`` or ``(B, 3, H, W)`` of any size to floats in [0, 1].

    A tensor must be uint8, or floats in [0, 1]. The result is square, of side `image_size`, and is
    not normalised. After `eval()` it applies the sweep's evaluation transform, with no
    augmentation.
    """

    def __init__(self, settings: RunSettings) -> None:
        super().__init__()
        self.settings, self.preprocessing = settings, settings.preprocessing
        self.augment, self.view = training_view(settings), evaluation_view(settings)

    def forward(self, images: Image.Image | Tensor) -> Tensor:
        if isinstance(images, Image.Image):
            pixels = np.array(preprocess_image(images, self.preprocessing))
            images = torch.from_numpy(pixels).permute(2, 0, 1)
        if not isinstance(images, Tensor) or images.ndim not in (3, 4) or images.shape[-3] != 3:
            got = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
            raise ValueError(f"Policy takes a PIL image, (3, H, W) or (B, 3, H, W), got {got}")
        batch = images.as_subclass(Tensor).reshape(-1, *images.shape[-3:])
        batch = self._resized_as_stored(batch / 255 if batch.dtype == torch.uint8 else batch)
        batch = self.augment(batch) if self.training else self.view(batch)
        return batch if images.ndim == 4 else batch[0]

    def _resized_as_stored(self, batch: Tensor) -> Tensor:
        """Resizes as the image store does, so that zooms and filters act at the sweep's scale."""
        size, (height, width) = self.preprocessing.size, batch.shape[2:]
        final = height == self.settings.size and not self.settings.train.crop
        if height == width and (height == size or final):
            return batch
        shape = [size, size]
        if self.preprocessing.resize == "crop":
            side = min(height, width)
            batch = batch.narrow(2, (height - side) // 2, side).narrow(3, (width - side) // 2, side)
        elif self.preprocessing.resize == "pad":
            shape = [max(1, round(side * size / max(height, width))) for side in (height, width)]
        resized = functional.interpolate(batch.float(), shape, mode="bilinear", antialias=True)
        gaps = [part for n in shape[::-1] for part in ((size - n) // 2, (size - n + 1) // 2)]
        return functional.pad(resized, gaps, mode="replicate").to(batch.dtype)


def load_policy(
    file: str | os.PathLike[str],
    size: int | None = None,
    *,
    pretraining: bool = False,
    transform: Factory | str | None = None,
    allow_code: bool = False,
) -> Policy:
    """Loads the transform in a `policy.json` from `augtune export`, given the file or its folder.

    `size` overrides the image size that the sweep trained at. With `pretraining`, it returns the
    transform used to pre-train the source model. For a policy with a custom transform, pass its
    factory as `transform`, or set `allow_code` to import the factory that the file names.
    """
    place = Location(file) / POLICY_FILE if Location(file).is_dir() else Location(file)
    if not place.is_file():
        raise InputError(f"There is no {place}. `augtune export DIR` writes a sweep's policy.")
    description = Description.parse(place.read_bytes(), "policy", place)
    if not pretraining:
        description = description.with_code("transform", place, transform, allow_code)
    settings = description.run_settings()
    if pretraining:
        if settings.source.kind != "pretrain":
            raise InputError(f"{file} has no pre-training: its source.kind is not pretrain.")
        settings = settings.for_pretraining()
    if size is not None:
        if size < 1:
            raise ValueError(f"size must be at least 1, got {size!r}")
        stored = round(size * settings.preprocessing.size / settings.size)
        settings = settings.model_copy(update={"image_size": size, "store_size": stored})
    return Policy(settings)
