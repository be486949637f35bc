"""Skips the random initialisation of a network whose weights are about to be loaded."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = {
    *(Tensor.uniform_, Tensor.normal_, Tensor.erfinv_),
    *(nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_, nn.init.trunc_normal_),
}


class ZeroInitialisation(TorchFunctionMode):
    """Within this context, a parameter that would be filled with random values gets zeros.

    Unlike on the meta device, buffers are computed as usual, including those that no file holds.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if func in _RANDOM_FILLS and isinstance(target, nn.Parameter):
            return nn.init.zeros_(target)
        return func(*args, **kwargs)
