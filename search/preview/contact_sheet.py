"""A picture with a column for each image, and a row for each way to transform it."""

import io
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from PIL import ExifTags, Image, ImageDraw, ImageFont
from torch import nn

from pipelines.errors import InputError
from pipelines.images.decode import load, open_image
from pipelines.keys import seed_of
from pipelines.settings import RunSettings
from pipelines.storage import Location
from search.display import printable
from search.record import Row

SMALLEST_CELL, LARGEST_CELL, GAP, MARGIN, TOP = 128, 256, 4, 210, 26
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
# Written to the EXIF data, to tell an earlier preview, which may be overwritten, from a photo.
SOFTWARE = "augtune preview"


@dataclass(frozen=True)
class SheetRow:
    """One row of the sheet."""

    title: str
    detail: str
    settings: RunSettings
    transform: nn.Module


def contact_sheet(
    sheet_rows: Sequence[SheetRow], examples: Sequence[Row], seed: int
) -> Image.Image:
    """Draws images at the network's input resolution. All rows of a column use the same seed."""
    cell = min(
        max(SMALLEST_CELL, *(sheet_row.settings.size for sheet_row in sheet_rows)), LARGEST_CELL
    )
    step = cell + GAP
    sheet = Image.new("RGB", (MARGIN + step * len(examples), TOP + step * len(sheet_rows)), "white")
    pen, large, small = ImageDraw.Draw(sheet), *map(ImageFont.load_default, (17, 13))
    for column, example in enumerate(examples):
        name = printable(example["label"])[: cell // 7]
        pen.text((MARGIN + column * step, 5), name, "#1f2937", small)
    for row, sheet_row in enumerate(sheet_rows):
        y = TOP + row * step
        pen.text((10, y + 6), printable(sheet_row.title)[:22], "#1f2937", large)
        lines = textwrap.wrap(printable(sheet_row.detail), 28)[:6]
        pen.multiline_text((10, y + 30), "\n".join(lines), "#6b7280", small, spacing=2)
        for column, example in enumerate(examples):
            picture = _transformed(example, sheet_row, seed_of(seed, column))
            # Enlarged without smoothing, which would hide what the filters do.
            how = Image.Resampling.NEAREST if picture.width < cell else Image.Resampling.BOX
            sheet.paste(picture.resize((cell, cell), how), (MARGIN + column * step, y))
    return sheet


def write_sheet(sheet: Image.Image, file: Location | str) -> None:
    target = Location(file)
    if target.suffix not in FORMATS:
        raise InputError(f"--out: {target.name} should end in {', '.join(FORMATS)}.")
    if target.exists() and not _is_replaceable(target):
        raise InputError(f"{target} exists, and is not an earlier preview. Choose another --out.")
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Software] = SOFTWARE
    sheet.save(content, FORMATS[target.suffix], quality=95, exif=exif)
    target.write_bytes(content.getvalue())


def _is_replaceable(file: Location) -> bool:
    with suppress(OSError, ValueError):
        content = file.read_bytes()
        return not content or open_image(content).getexif().get(ExifTags.Base.Software) == SOFTWARE
    return False


def _transformed(example: Row, sheet_row: SheetRow, seed: int) -> Image.Image:
    try:
        stored = torch.tensor(load(example, sheet_row.settings.preprocessing))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{example['path']} cannot be read: {error}. Fix it, or choose another --seed."
        ) from None
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        (image,) = sheet_row.transform(stored.permute(2, 0, 1)[None] / 255)
    return Image.fromarray(image.clamp(0, 1).mul(255).round().byte().permute(1, 2, 0).numpy())
