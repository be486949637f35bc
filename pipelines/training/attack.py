"""The L2 attack that adversarial pre-training trains against."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STEPS = 3


def pgd(
    model: nn.Module, images: Tensor, labels: Tensor, radius: float, scale: float = 1
) -> Tensor:
    """Projected gradient ascent on the loss, within `radius` of each image and within [0, 1].

    Takes three steps of 2/3 of the radius along each image's unit gradient. The model is attacked
    in evaluation mode, so its statistics stay as they are. `scale` multiplies the loss, to keep
    half-precision gradients from vanishing.
    """
    was_training = model.training
    model.eval()
    attacked = images
    for _ in range(STEPS):
        attacked = attacked.detach().requires_grad_()
        with torch.enable_grad():
            loss = functional.cross_entropy(model(attacked), labels, reduction="sum")
            (gradient,) = torch.autograd.grad(loss * scale, attacked)
        gradient = gradient.nan_to_num_(0, 0, 0)
        change = attacked.detach() - images + gradient * (2 * radius / STEPS / _length(gradient))
        attacked = (images + change * (radius / _length(change)).clamp_(max=1)).clamp_(0, 1)
    model.train(was_training)
    return attacked


def _length(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True).clamp_(min=1e-20)
