"""Frames of one fixed camera above a conveyor belt."""

import numpy as np
from PIL import Image

CLASSES = {"empty": None, "nut": 220, "screw": 20}


def write_belt(top, count=30, side=96, noise=2.0, part=3, flicker=0.0, spread=0.3, suffix="png"):
    """`count` frames of each class in train and in shifted. No frame is a copy of another.

    A part is `part` pixels wide, and lies within `spread` of the frame's size from its middle.
    """
    random = np.random.default_rng(0)
    texture = Image.fromarray(random.uniform(-15, 15, (24, 24)).astype(np.float32))
    scene = 100 + np.asarray(texture.resize((side, side)))[..., None] + np.zeros(3)
    scene[: side // 8] = scene[-side // 8 :] = (190, 180, 60)
    for folder in ("train", "shifted"):
        for name, shade in CLASSES.items():
            (top / folder / name).mkdir(parents=True)
            for number in range(count):
                frame = scene.copy()
                if shade:
                    y, x = (side * (0.5 + random.uniform(-spread, spread, 2)) - part / 2).astype(
                        int
                    )
                    frame[y : y + part, x : x + part] = shade
                frame = frame * random.normal(1, flicker) + random.normal(0, noise, frame.shape)
                image = Image.fromarray(frame.round().clip(0, 255).astype(np.uint8))
                image.save(top / folder / name / f"{number}.{suffix}", compress_level=0, quality=90)
    return {"kind": "folders", "train": str(top / "train"), "shifted": str(top / "shifted")}
