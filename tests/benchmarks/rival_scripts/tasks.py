"""The three tasks on which augtune and its rivals are compared, and the photos that each is given."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

FEW = 4
SETTINGS = ("none", "few", "half")


@dataclass(frozen=True)
class Photo:
    file: Path
    label: str
    domain: str
    group: str = ""


@dataclass(frozen=True)
class Task:
    """Labelled shifted photos come from `offered`. No contender sees `scored` before it is done."""

    name: str
    train: list[Photo]
    offered: list[Photo]
    scored: list[Photo]

    def labelled(self, setting, draw):
        """None of `offered`, four of each class from any of the shifted sets, or all."""
        if setting != "few":
            return self.offered if setting == "half" else []
        random = np.random.default_rng(draw)
        labels = dict.fromkeys(photo.label for photo in self.offered)
        cells = [[photo for photo in self.offered if photo.label == label] for label in labels]
        return [cell[at] for cell in cells for at in sorted(random.permutation(len(cell))[:FEW])]

    def accuracy(self, predicted):
        """The mean over the shifted sets, of labels for `scored`."""
        right = np.array(
            [p == photo.label for p, photo in zip(predicted, self.scored, strict=True)]
        )
        domains = np.array([photo.domain for photo in self.scored])
        return float(np.mean([right[domains == domain].mean() for domain in set(domains)]))


def by_cell(photos):
    cells = {}
    for photo in photos:
        cells.setdefault((photo.domain, photo.label), []).append(photo)
    return list(cells.values())


def domains_task(top, name, train, shifted):
    """Each class is halved in file order, since neighbouring files can show one object."""

    def photos(domain):
        return [Photo(f, f.parent.name, domain) for f in sorted((top / name / domain).glob("*/*"))]

    cells = by_cell([photo for domain in shifted for photo in photos(domain)])
    offered = [photo for cell in cells for photo in cell[: len(cell) // 2]]
    scored = [photo for cell in cells for photo in cell[len(cell) // 2 :]]
    return Task(name, photos(train), offered, scored)


def eth80_task(top):
    """Of each class's ten objects, four train, three are offered and three are scored.

    Every second view is used.
    """

    def photos(domain, numbers):
        return [
            Photo(file, folder.name, domain, f"{folder.name}{number}")
            for folder in sorted(path for path in (top / "eth80").iterdir() if path.is_dir())
            for number in numbers
            for file in sorted((folder / f"{folder.name}{number}").iterdir())[::2]
        ]

    offered, scored = photos("others", (5, 6, 7)), photos("others", (8, 9, 10))
    return Task("eth80", photos("train", (1, 2, 3, 4)), offered, scored)


def tasks_in(top):
    return [
        domains_task(top, "office", "amazon", ["webcam"]),
        domains_task(top, "pacs", "photo", ["art_painting", "cartoon", "sketch"]),
        eth80_task(top),
    ]
