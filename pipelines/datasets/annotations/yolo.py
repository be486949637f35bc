"""Reads YOLO annotations: one text file per photo.

Each line has a class number, then the box's centre and size as fractions of the image.
"""

from collections.abc import Iterator, Sequence

import yaml

from pipelines.datasets.annotations.photos import Annotation, Photos, numbers
from pipelines.datasets.reader import read_limited
from pipelines.errors import InputError
from pipelines.storage import Location

MAX_TEXT_BYTES = 20_000_000
NAME_FILES = (".names", "/classes.txt", ".yaml", ".yml")


def read_yolo(files: Sequence[str], photos: Photos) -> Iterator[Annotation]:
    names = next(filter(None, (_names(f) for f in files if f.lower().endswith(NAME_FILES))), {})
    for file in files:
        if not file.lower().endswith(".txt") or not (path := photos.find(file)):
            continue
        for line, text in enumerate(read_limited(Location(file), MAX_TEXT_BYTES).splitlines(), 1):
            if not text.strip():
                continue
            where = f"{file}, line {line}"
            kind, *values = numbers(text.split(), where)
            if len(values) in (4, 5):  # The fifth is a confidence.
                x, y, width, height = values[:4]
                box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
                box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
            else:
                raise InputError(f"{where} should be: class x y width height.")
            if max(box) > 2:
                raise InputError(
                    f"{where} is in pixels, but YOLO boxes are fractions of the image size."
                )
            if names and f"{kind:g}" not in names:
                raise InputError(f"{where}: class {kind:g} is not among the {len(names)} names.")
            yield Annotation(path, names.get(f"{kind:g}", f"{kind:g}"), box, (1.0, 1.0))


def _names(file: str) -> dict[str, str]:
    text = read_limited(Location(file), MAX_TEXT_BYTES)
    names: object = [line for line in text.splitlines() if line.strip()]
    if file.lower().endswith((".yaml", ".yml")):
        try:
            content = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{file} is not valid YAML: {error}") from None
        names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, list):
        names = dict(enumerate(names))
    pairs = names.items() if isinstance(names, dict) else ()
    return {str(number): name.strip() for number, name in pairs if isinstance(name, str)}
