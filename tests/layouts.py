"""Small, synthetic datasets in the public ones' real layouts. Each class is a colour."""

import itertools

import numpy as np
from PIL import Image

from pipelines.datasets.readers.rendered import write_rendered
from pipelines.keys import seed_of

COLOURS = [(200, 40, 40), (40, 200, 40), (40, 40, 200)]


def write_image(file, colour, size=(20, 24)):
    random = np.random.default_rng(seed_of(file.parts[-4:]))
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(random.normal(colour, 40, (*size, 3)).clip(0, 255).astype(np.uint8)).save(file)


def write_rgbd(top, trials=3):
    categories, numbers = ("apple", "bell_pepper", "food_can"), (1, 2, 4, 5)
    for (category, colour), number in itertools.product(
        zip(categories, COLOURS, strict=True), numbers
    ):
        folder = top / "rgbd-dataset" / category / f"{category}_{number}"
        for frame in (1, 2, 6, 11, 16):
            for kind in ("crop", "depthcrop", "maskcrop") if frame == 1 else ("crop",):
                write_image(folder / f"{folder.name}_1_{frame}_{kind}.png", colour)
    blocks = [
        f"****** trial {trial} ******\n" + "".join(f"{c}_{number}\n" for c in categories) + "\n\n"
        for trial, number in enumerate(numbers[:trials], 1)
    ]
    (top / "testinstance_ids.txt").write_text("".join(blocks))
    return top


def write_jhuit(top):
    objects = zip(("drill_1", "hammer", "mallet_2"), COLOURS, strict=True)
    for (name, colour), sequence, frame in itertools.product(objects, range(1, 7), range(3)):
        for kind in ("rgbcrop", "depthcrop") if not frame else ("rgbcrop",):
            write_image(top / "JHUIT50" / name / f"{name}_{sequence}_{frame}_{kind}.png", colour)
    return top


def write_icub(top):
    for mode, part, frame in itertools.product(("human", "robot"), ("train", "test"), range(6)):
        for name, colour in zip(("bottle", "box", "octopus"), COLOURS, strict=True):
            write_image(top / "iCubWorld1.0" / mode / part / name / f"{frame:08}.ppm", colour)
    return top


def voc_xml(objects, size=(24, 20), filename="%s"):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    things = "".join(
        f"<object><name>{name}</name><part><name>hand</name><bndbox>{edges.format(1, 1, 2, 2)}"
        f"</bndbox></part><bndbox>{edges.format(*box)}</bndbox></object>"
        for name, box in objects
    )
    return (
        f"<annotation><filename>{filename}</filename><size><width>{size[0]}</width>"
        f"<height>{size[1]}</height></size>{things}</annotation>"
    )


def write_imagenet(top, each=8):
    """The first class is the second's grandparent."""
    for number, colour in enumerate(COLOURS, 1):
        wnid = f"n0000000{number}"
        (top / "Annotation" / wnid).mkdir(parents=True)
        for photo in range(each):
            write_image(top / wnid / f"{wnid}_{photo}.JPEG", colour)
            boxes = [(wnid, (2, 2, 14, 14)), ("a word", (8, 6, 22, 18))]
            (top / "Annotation" / wnid / f"{wnid}_{photo}.xml").write_text(voc_xml(boxes))
    (top / "wordnet.is_a.txt").write_text("n00000001 n00000009\nn00000009 n00000002\n")
    return top


def write_all(top):
    """Settings that point a preset at them."""
    write_rendered(top / "c-ccm", 96)
    for name, write in {"rgbd": write_rgbd, "jhuit": write_jhuit, "icub": write_icub}.items():
        write(top / name)
    paths = {name: f"data.{name}.path={top / name}" for name in ("c-ccm", "rgbd", "jhuit", "icub")}
    return paths | {"source": f"source.data={write_imagenet(top / 'imagenet')}"}
