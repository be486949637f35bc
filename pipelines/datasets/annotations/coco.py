"""Reads COCO annotations: one JSON file for all the photos."""

import json
from collections.abc import Iterator, Sequence

from pipelines.datasets.annotations.photos import Annotation, Photos, frame_of, numbers
from pipelines.datasets.reader import read_limited
from pipelines.errors import InputError, listing
from pipelines.storage import Location

_UNUSED = frozenset({"segmentation", "keypoints"})


def read_coco(files: Sequence[str], photos: Photos) -> Iterator[Annotation]:
    files = [file for file in files if "instances" in file.rpartition("/")[2]] or files
    if len(files) > 1:
        raise InputError(f"Choose one COCO file with source.annotations:{listing(files)}")
    try:
        yield from _annotations(files[0], photos)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{files[0]} is not a COCO annotation file: {error}") from None
    except KeyError as error:
        raise InputError(
            f"{files[0]} is not a complete COCO annotation file: it has no {error}."
        ) from None


def _annotations(file: str, photos: Photos) -> Iterator[Annotation]:
    content = json.loads(
        read_limited(Location(file)),
        object_hook=lambda entry: {k: v for k, v in entry.items() if k not in _UNUSED},
    )
    names = {str(each["id"]): each["name"] for each in content["categories"]}
    images = {
        str(image["id"]): (
            photos.find(image["file_name"], file),
            frame_of(image.get("width"), image.get("height"), file),
        )
        for image in content["images"]
    }
    for entry in content["annotations"]:
        if not int(entry.get("iscrowd") or 0):  # A crowd's box is a region, not an object.
            path, frame = images[str(entry["image_id"])]
            x, y, width, height = numbers(entry["bbox"], f"{file}, annotation {entry.get('id')}")
            name = names[str(entry["category_id"])]
            if name is None or not (label := str(name).strip()):
                raise InputError(f"{file}: category {entry['category_id']} has no name.")
            yield Annotation(path, label, (x, y, x + width, y + height), frame)
