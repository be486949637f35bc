"""The attack used in adversarial pre-training: projected gradient descent (PGD) in the L2 norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STEPS = 3


def pgd(
    model: nn.Module, images: Tensor, labels: Tensor, radius: float, scale: float = 1
) -> Tensor:
    """Perturbs each image to raise its loss, by at most `radius` in L2 norm and within [0, 1].

    Takes three steps of 2/3 of the radius along each image's normalised gradient. The model is in
    evaluation mode meanwhile, so its batch norm statistics do not change. `scale` multiplies the
    loss, to keep float16 gradients from underflowing.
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
        change = attacked.detach() - images + gradient * (2 * radius / STEPS / _l2_norm(gradient))
        attacked = (images + change * (radius / _l2_norm(change)).clamp_(max=1)).clamp_(0, 1)
    model.train(was_training)
    return attacked


def _l2_norm(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True).clamp_(min=1e-20)
