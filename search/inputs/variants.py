"""Run settings that cover every image store, network and source model that a sweep can need."""

from pipelines.fields import ARGUMENT_SECTIONS, Flat
from pipelines.keys import key_of
from pipelines.settings import RunSettings
from search.inputs.datasets import SweepData
from search.sweep import Sweep
from search.sweep.baselines import without_augmentation
from search.sweep.space import extremes_of

# A dataset's name, and the settings of a run on it.
Variant = tuple[str, RunSettings]


class Variants:
    """`searched` are those of the trials, and `all` has those of the baselines too."""

    def __init__(self, data: SweepData) -> None:
        sweep = data.sweep
        self.policies = _policies(sweep)
        found: list[Variant] = [
            (reader.title, settings)
            for policy in self.policies
            for reader, settings in sweep.settings_by_dataset(policy)
        ]
        self.searched = list(dict.fromkeys(found))
        # A named policy inherits the winner's settings, so it may need its own source data at the
        # image size of any possible winner.
        winners = {key_of(own): own for own in map(without_augmentation, self.policies)}.values()
        found += [
            (dataset, data.settings_for(split, data.baseline(name, split, winner)))
            for split, dataset in data.dataset_of.items()
            for name in sweep.baselines
            for winner in (*sweep.checked_starts, *(winners if name in sweep.policies else ()))
        ]
        self.all = list(dict.fromkeys(found))


def _policies(sweep: Sweep) -> list[Flat]:
    """The sweep's variants, plus the extreme values of each setting that a network may reject."""
    variants = list(sweep.variants()) if sweep.searches else []
    return variants + [
        policy | {key: value}
        for key in sweep.space
        if key in ("train.freeze", "probe.layer") or key.partition(".")[0] in ARGUMENT_SECTIONS
        for policy in variants
        for value in extremes_of(sweep.space[key])
    ]
