"""Reads Pascal VOC annotations, which ImageNet also uses: one XML file per photo."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from pipelines.datasets.annotations.photos import Annotation, Photos, frame_of, numbers
from pipelines.datasets.reader import limited_bytes
from pipelines.errors import InputError
from pipelines.storage import Location

MAX_XML_BYTES = 20_000_000
WNID = re.compile(r"n[0-9]{8}")


def read_voc(files: Sequence[str], photos: Photos) -> Iterator[Annotation]:
    for file in files:
        root, folder = _parsed(file), file.split("/")[-2]
        # ImageNet's `filename` may be "%s", so the XML file's own name is tried first.
        path = photos.find(file) or photos.find(root.findtext("filename", "").strip(), file)
        frame = frame_of(root.findtext("size/width"), root.findtext("size/height"), file)
        for thing in root.iterfind("object"):
            label = thing.findtext("name", "").strip()
            if WNID.fullmatch(folder) and not WNID.fullmatch(label):
                label = folder
            edges = [thing.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
            left, top, right, bottom = numbers(edges, file)
            if not label:
                raise InputError(f"{file}: an object has no name.")
            yield Annotation(path, label, (left, top, right, bottom), frame)


def _parsed(file: str) -> ElementTree.Element:
    content = limited_bytes(Location(file), MAX_XML_BYTES)
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError(
            f"{file} defines XML entities, which no annotation tool writes. Remove it."
        )
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not valid XML: {error}. Fix or remove it.") from None
