"""Dataset readers. Each ends in a `Collection`, which `divide` turns into a `Dataset`."""

from typing import Annotated

from pydantic import Field

from pipelines.datasets.manifest import Collection, Dataset, Split
from pipelines.datasets.protocol import divide
from pipelines.datasets.reader import Reader
from pipelines.datasets.readers.c_ccm import CCcm
from pipelines.datasets.readers.folders import Folders
from pipelines.datasets.readers.icub import Icub
from pipelines.datasets.readers.jhuit import Jhuit
from pipelines.datasets.readers.rendered import Rendered
from pipelines.datasets.readers.rgbd import Rgbd
from pipelines.datasets.readers.table import Table

# A new kind of dataset is a `Reader` in a file of its own, and its name here.
AnyReader = Annotated[
    Folders | Table | CCcm | Rgbd | Jhuit | Icub | Rendered, Field(discriminator="kind")
]

__all__ = ["AnyReader", "Collection", "Dataset", "Reader", "Split", "divide"]
