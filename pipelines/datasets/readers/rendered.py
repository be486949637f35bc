"""Synthetic containers, written in C-CCM's own format and read by its reader."""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from pipelines.datasets.manifest import Collection
from pipelines.datasets.readers.c_ccm import ANNOTATIONS, CONTAINERS, OPAQUE, CCcmLayout, read_c_ccm
from pipelines.datasets.synthetic import containers
from pipelines.keys import seed_of
from pipelines.storage import Location
from pipelines.storage.cache import build_once


class Rendered(CCcmLayout):
    kind: Literal["rendered"]
    images: int = Field(960, ge=96, le=1_000_000)

    def read(self, cache: Location) -> Collection:
        folder = cache / "rendered" / f"containers-v{containers.VERSION}-{self.images}"
        return read_c_ccm(build_once(folder, lambda draft: write_rendered(draft, self.images)))


def write_rendered(top: Path, count: int) -> None:
    """`count` frames, spread evenly over the eight containers and the three levels."""
    (top / "rgb").mkdir(parents=True)
    images, annotations = [], []
    for index in range(count):
        number, container, level = index + 1, index * len(CONTAINERS) // count + 1, index % 3
        random = np.random.default_rng(seed_of("containers", number))
        scene = containers.render(CONTAINERS[container], level, random)
        name = f"{number:06}.png"
        scene.frame.save(top / "rgb" / name, compress_level=1)
        width, height = scene.frame.size
        images.append({"image_id": number, "filename": name, "width": width, "height": height})
        annotations.append(
            {
                "id": number,
                "containerID": container,
                "filling_level": level,
                "filling_type": scene.filling,
                "bbox": scene.box,
                "transparency": int(container not in OPAQUE),
                "occlusion": int(scene.occluded),
            }
        )
    content = {
        "synthetic": True,
        "containers": [{"id": number, "name": name} for number, name in CONTAINERS.items()],
        "images": images,
        "annotations": annotations,
    }
    (top / ANNOTATIONS).write_text(json.dumps(content))
