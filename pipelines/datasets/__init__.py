"""Dataset readers. Each returns a `Collection`, which `divide` splits into a `Dataset`."""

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

# To add a kind of dataset, write a `Reader` in its own file and add it to this union.
AnyReader = Annotated[
    Folders | Table | CCcm | Rgbd | Jhuit | Icub | Rendered, Field(discriminator="kind")
]

__all__ = ["AnyReader", "Collection", "Dataset", "Reader", "Split", "divide"]
