"""PRIME: blends an image with several randomly distorted copies of itself.

Each copy goes through a *chain* of *primitives*: a smooth warp, a colour curve or a small filter.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Beta, Dirichlet

from pipelines.augment.colour import Colour
from pipelines.augment.spatial import Spatial
from pipelines.augment.spectral import Spectral
from pipelines.augment.transform import (
    BatchTransform,
    DrawnTransform,
    chunk_size,
    require,
    to_device,
)


class Prime(BatchTransform):
    """Returns (1 - p) x + p x_T for each image x, with p ~ Beta(alpha, beta).

    x_T mixes `width` chains by Dirichlet(1, ..., 1) weights. A chain is `depth` primitives, each
    drawn uniformly; with `random_depth`, its length is drawn from 1..depth. The primitives default
    to `Spatial`, `Colour` and `Spectral` at the paper's values.
    """

    def __init__(
        self,
        depth: int = 3,
        alpha: float = 5.0,
        beta: float = 1.0,
        width: int = 3,
        random_depth: bool = False,
        primitives: Sequence[DrawnTransform] | None = None,
    ) -> None:
        super().__init__()
        for name, value in {"depth": depth, "alpha": alpha, "beta": beta, "width": width}.items():
            require(value > 0, name, value, "above 0")
        self.depth, self.alpha, self.beta, self.width = depth, alpha, beta, width
        self.random_depth = random_depth
        self.primitives = tuple(primitives or (Spatial(), Colour(), Spectral()))

    def extra_repr(self) -> str:
        return f"depth={self.depth}, alpha={self.alpha}, beta={self.beta}, width={self.width}"

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Which primitives each chain applies, and each chain's weight in the result.

        The first is ``(B, width, depth)`` indices into `primitives`, with -1 after a chain's end.
        The second is ``(B, width)``, and a row of it sums to p.
        """
        choices = torch.randint(len(self.primitives), (count, self.width, self.depth))
        if self.random_depth:
            last = torch.randint(self.depth, (count, self.width, 1))
            choices.masked_fill_(torch.arange(self.depth) > last, -1)
        mixture = Dirichlet(torch.ones(self.width), validate_args=False).sample((count,))
        p = Beta(float(self.alpha), float(self.beta), validate_args=False).sample((count, 1))
        return choices, mixture * p

    def transform(self, images: Tensor) -> Tensor:
        choices, weights = self.draw(len(images))
        # Drawn for the whole batch, so that the result does not depend on the chunk size.
        draws = [
            [
                to_device(
                    primitive.draw((int((step == kind).sum()), *images.shape[1:])), images.device
                )
                for kind, primitive in enumerate(self.primitives)
            ]
            for step in choices.unbind(2)
        ]
        (weights,) = to_device([weights[..., None, None, None]], images.device)
        original_weight, mixed = 1 - weights.sum(1), images.new_empty(images.shape)
        size = chunk_size(images, self.width)
        for start in range(0, len(images), size):
            rows = slice(start, start + size)
            originals = images[rows].contiguous()
            chains = self._run_chains(originals, choices[rows], draws)
            part = torch.mul(originals, original_weight[rows], out=mixed[rows])
            for chain, weight in enumerate(weights[rows].unbind(1)):
                part.addcmul_(_batch_of(chains[chain :: self.width]), weight)
            part.clamp_(0, 1)
        return mixed

    def _run_chains(
        self, images: Tensor, choices: Tensor, draws: list[list[list[Tensor]]]
    ) -> list[Tensor]:
        """The result of every chain, `width` for each image.

        At each step, the chains that chose the same primitive form one batch. `draws[step][kind]`
        holds that primitive's parameters, and the rows that are used are removed from it.
        """
        chains = [image for image in images.unbind() for _ in range(self.width)]
        size = chunk_size(chains, 2)  # an input and its result
        for step, kinds in enumerate(choices.flatten(0, 1).T.tolist()):
            for kind, primitive in enumerate(self.primitives):
                chosen = [row for row, drawn in enumerate(kinds) if drawn == kind]
                for rows in (chosen[at : at + size] for at in range(0, len(chosen), size)):
                    used = [draw[: len(rows)] for draw in draws[step][kind]]
                    draws[step][kind] = [draw[len(rows) :] for draw in draws[step][kind]]
                    results = primitive.compute(_batch_of([chains[row] for row in rows]), used)
                    for row, result in zip(rows, results.unbind(), strict=True):
                        chains[row] = result
        return chains


def _batch_of(images: list[Tensor]) -> Tensor:
    """Stacks images. A single one, the usual chunk on a CPU at large sizes, is not copied."""
    return torch.stack(images) if len(images) > 1 else images[0][None]
