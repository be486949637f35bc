"""Hashes of the inputs that must not change during a sweep."""

from collections.abc import Mapping
from hashlib import sha256

from pipelines.datasets import Dataset
from pipelines.datasets.manifest import PARTS
from pipelines.datasets.source_data import source_name
from pipelines.factories import is_factory
from pipelines.images.store import ImageStore
from pipelines.keys import key_of
from search.inputs.variants import Variants
from search.inputs.weights import StartingWeights, call_of

# The prefix of a factory's key in the fingerprints.
CODE_OF = "The code of "


def dataset_fingerprint(dataset: Dataset, store: ImageStore) -> str:
    """Covers the images' bytes, their boxes, labels and groups, and the part that each is in."""
    collection, digests = dataset.collection, store.digests().tobytes()
    content = sha256(digests + collection.labels.tobytes() + collection.groups.tobytes())
    for split in dataset.splits.values():
        for part in PARTS:
            content.update(part.encode() + split.part(part).astype("<i8").tobytes())
    return key_of(content.hexdigest(), collection.classes)


def sweep_fingerprints(
    datasets: Mapping[str, str], variants: Variants, weights: StartingWeights
) -> dict[str, str]:
    """The fingerprints, keyed by how error messages name them. `datasets` has each dataset's hash."""
    found = {f"The dataset {name}": datasets[name] for name, _ in variants.all}
    found |= {CODE_OF + name: key for name, key in weights.code_keys.items()}
    found |= {
        f"The network that {call_of(settings)} builds": weights.shape_key(settings)
        for _, settings in variants.all
        if is_factory(settings.model)
    }
    return found


def source_fingerprints(
    datasets: Mapping[str, str], variants: Variants, weights: StartingWeights
) -> dict[str, str]:
    """Likewise for the weights files and the data to pre-train on."""
    files, sources = set(), set()
    for _, settings in variants.searched:
        if file := weights.file_for(settings):
            files.add(file.stem)
        if settings.source.kind == "pretrain":
            sources.add(datasets[source_name(settings.source)])
    named = {"The source model's file (source.path)": files, "source.data": sources}
    return {name: key_of(sorted(keys)) for name, keys in named.items() if keys}
