"""The methods: the ways in which a run makes a classifier from a network."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

MethodName = Literal["finetune", "probe", "frozen", "lp_ft"]


class Method:
    """A method's properties. Its functions are given by name, so only workers import them."""

    # A function from a job, its dataset and its resources to the job's epochs and outcomes.
    runner: ClassVar[str]
    # A function that times a small sample of such a job, for `augtune check`.
    timer: ClassVar[str]
    # The sections of the settings that it reads.
    sections: ClassVar[tuple[str, ...]]
    # Whether it updates the network's weights. If not, it has no epochs, and one job fits all of a
    # dataset's splits on shared features.
    trains_network: ClassVar[bool] = True
    # Whether its model is a backbone with a separate linear classifier on one layer.
    has_linear_head: ClassVar[bool] = False
    # Whether the softmax of its scores is a probability.
    gives_probabilities: ClassVar[bool] = True
    # Settings that a sweep with this method has unless it sets them.
    recipe: ClassVar[Mapping[str, Any]] = {}

    @property
    def fits_head(self) -> bool:
        """Whether it fits a head on the network's embedding, and so may train on val's photos."""
        return "head" in self.sections

    def augments(self, flat: Mapping[str, Any]) -> bool:
        """Whether it trains on augmented images. The answer may depend only on switches."""
        return True


class FineTune(Method):
    runner = "pipelines.training.methods.finetune:finetune"
    timer = "pipelines.speed:time_training"
    sections = ("train",)


class Probe(Method):
    runner = "pipelines.probe.run:probe"
    timer = "pipelines.speed:time_probe"
    sections = ("probe",)
    trains_network = False
    has_linear_head = True
    gives_probabilities = False

    def augments(self, flat: Mapping[str, Any]) -> bool:
        return flat["probe.copies"] != 0


class Frozen(Method):
    """A head on the pre-trained network's embedding, whose values are cached for each image."""

    runner = "pipelines.frozen.run:frozen"
    timer = "pipelines.speed:time_frozen"
    sections = ("head",)
    trains_network = False
    has_linear_head = True
    gives_probabilities = False

    def augments(self, flat: Mapping[str, Any]) -> bool:
        return False


class ProbeThenFineTune(Method):
    """LP-FT (Kumar et al. 2022): fine-tuning that starts from a head fitted on frozen features."""

    runner = "pipelines.training.methods.lp_ft:lp_ft"
    timer = "pipelines.speed:time_training"
    sections = ("train", "head")
    has_linear_head = True
    gives_probabilities = False
    recipe = {"train.epochs": 6, "train.schedule": "cosine", "train.weight_decay": 0.05}


METHODS: dict[str, Method] = {
    "finetune": FineTune(),
    "probe": Probe(),
    "frozen": Frozen(),
    "lp_ft": ProbeThenFineTune(),
}


def reads(section: str, flat: Mapping[str, Any]) -> bool:
    return section in METHODS[flat["method"]].sections
