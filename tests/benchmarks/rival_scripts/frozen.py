"""The ten-line script: a frozen network's features, and logistic regression."""

import time

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

NETWORKS = (
    "vit_base_patch14_dinov2.lvd142m",
    "vit_small_patch14_dinov2.lvd142m",
    "resnet50.a1_in1k",
    "resnet18.tv_in1k",
    "mobilenetv3_large_100.ra_in1k",
)
SIZE = 224


def extract(network, photos):
    """The features, and the seconds for each photo. It uses bfloat16 wherever augtune would."""
    options = {"img_size": SIZE} if network.startswith("vit") else {}
    model = timm.create_model(network, pretrained=True, num_classes=0, **options)
    model = model.eval().to(memory_format=torch.channels_last)
    config = timm.data.resolve_data_config({"input_size": (3, SIZE, SIZE)}, model=model)
    transform, features = timm.data.create_transform(**config), []
    half, started = torch.cpu._is_avx512_bf16_supported(), time.perf_counter()
    for at in range(0, len(photos), 16):
        images = [transform(Image.open(p.file).convert("RGB")) for p in photos[at : at + 16]]
        with torch.no_grad(), torch.autocast("cpu", enabled=half):
            batch = torch.stack(images).contiguous(memory_format=torch.channels_last)
            features.append(model(batch).float())
    return torch.cat(features).numpy(), (time.perf_counter() - started) / len(photos)


class Features:
    """One network's features of a task's photos, kept in `folder` so that settings can be replayed."""

    def __init__(self, network, task, folder):
        photos = [*task.train, *task.offered, *task.scored]
        if not (file := folder / f"{task.name}-{network}.npz").exists():
            np.savez(file, values=extract(network, photos)[0])
        with np.load(file) as kept:
            self.values = kept["values"]
        self.rows = {photo: row for row, photo in enumerate(photos)}

    def of(self, photos):
        return self.values[[self.rows[photo] for photo in photos]]


def classifier(features, labels, c=10, weights=None):
    """C is 10 because that did best, on unit-length features, on the tasks' offered halves."""
    model = make_pipeline(Normalizer(), LogisticRegression(alpha=1 / c, max_iter=1000))
    return model.fit(features, labels, logisticregression__sample_weight=weights)
