"""The ten-line script: a frozen network's features, and logistic regression."""

import time

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from torchvision.transforms import v2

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
    normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    steps = [
        v2.Resize((SIZE, SIZE)),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        normalise,
    ]
    transform, features = v2.Compose(steps), []
    half, started = torch.cpu._is_avx512_bf16_supported(), time.perf_counter()
    for at in range(0, len(photos), 16):
        images = [transform(Image.open(p.file).convert("RGB")) for p in photos[at : at + 16]]
        with torch.no_grad(), torch.autocast("cpu", enabled=half):
            batch = torch.stack(images).contiguous(memory_format=torch.channels_last)
            features.append(model(batch).float())
    return torch.cat(features).numpy(), (time.perf_counter() - started) / len(photos)


def classifier(features, labels, c=10, weights=None):
    """C is 10 because that did best, on unit-length features, on the tasks' offered halves."""
    model = make_pipeline(Normalizer(), LogisticRegression(alpha=1 / c, max_iter=1000))
    return model.fit(features, labels, logisticregression__sample_weight=weights)
