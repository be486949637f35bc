"""Runs a training step as a CUDA graph, so that a fast GPU does not wait for Python.

A ResNet-18 step launches hundreds of kernels, and launching them one by one can take longer than
running them. A graph records the launches once, and replays them all with one call.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

Step = Callable[..., Tensor]

# Ordinary calls before recording. In the first, cuDNN chooses its algorithms and caches are filled.
# The second shows whether the step reads values back from the GPU, which a graph cannot do.
WARM_UP_CALLS = 2


class StepGraph:
    """Calls a step normally at first, then records it and replays the recording.

    A replay repeats the GPU's work on new inputs and runs none of the step's Python code. So the
    step must be the same function every time, and any value that changes between calls must be an
    input or a tensor that is updated in place. Inputs of a new shape start the process again.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._calls = 0
        self._shapes: list[torch.Size] = []
        self._recording: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def run(self, step: Step, *inputs: Tensor) -> Tensor:
        """Returns ``step(*inputs)``. The next call may overwrite the result."""
        if not self.enabled:
            return step(*inputs)
        if (shapes := [tensor.shape for tensor in inputs]) != self._shapes:
            self._shapes, self._calls, self._recording = shapes, 0, None
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._warm_up(step, inputs)
        self._recording = self._recording or _record(step, inputs)
        graph, recorded_inputs, result = self._recording
        for recorded, new in zip(recorded_inputs, inputs, strict=True):
            recorded.copy_(new)
        graph.replay()
        return result

    def _warm_up(self, step: Step, inputs: Sequence[Tensor]) -> Tensor:
        """Uses the stream that will record, since libraries allocate a workspace for each stream."""
        stream, main = _recording_stream(inputs[0].device), torch.cuda.current_stream()
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            if self._calls < WARM_UP_CALLS:
                result = step(*inputs)
            else:
                result, synchronised = _watch_for_synchronisation(step, inputs)
                self.enabled = not synchronised
        main.wait_stream(stream)
        return result


def _record(
    step: Step, inputs: Sequence[Tensor]
) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
    """The graph, the tensors that it reads and the one that it writes. Nothing is computed yet."""
    graph, recorded_inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
    stream = _recording_stream(inputs[0].device)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = step(*recorded_inputs)
    return graph, recorded_inputs, result


def _watch_for_synchronisation(step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, bool]:
    """The step's result, and whether it made the host wait for the GPU."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = step(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return result, any("called a synchronizing" in str(warning.message) for warning in caught)


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
