"""The protocols: which images choose the winner, and which ones report its accuracy."""

from dataclasses import dataclass
from typing import Literal

ProtocolName = Literal["holdout", "paper", "source"]


@dataclass(frozen=True)
class Protocol:
    # Whether a test part and in-domain images are set aside, and copies left out. If not, the best
    # epoch and policy are chosen on the images that are reported, so the figures are optimistic.
    holds_out: bool
    # If not, val is held out of the training images, and every shifted image is in test.
    chooses_on_shifted: bool = True

    @property
    def reported_part(self) -> str:
        return "test" if self.holds_out else "val"


PROTOCOLS: dict[str, Protocol] = {
    "holdout": Protocol(holds_out=True),
    "paper": Protocol(holds_out=False),
    "source": Protocol(holds_out=True, chooses_on_shifted=False),
}
