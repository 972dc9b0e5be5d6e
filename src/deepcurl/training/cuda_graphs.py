"""Replay a training step as a CUDA graph, since Python cannot launch its hundreds of short kernels fast enough."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from deepcurl.utils import hardware

type Shapes = tuple[torch.Size, ...]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    result: Tensor


class GraphedFunction:
    """Calls `function` as one CUDA graph for each shape of its arguments, on the current (non-default) stream.

    The first two calls with a shape run eagerly, and count as real calls: the first compiles and selects kernels, and
    the second verifies that `function` does not synchronize. After that its Python code no longer runs, so it must
    keep all state in tensors that it updates in place. Each replay overwrites the previous result.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._call_counts: Counter[Shapes] = Counter()
        self._captures: dict[Shapes, _Capture] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._is_capturable = True

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        self._call_counts[shapes] += 1
        if self._call_counts[shapes] == 1 or not self._is_capturable:
            return self._function(*arguments)
        if self._call_counts[shapes] == 2:
            return self._call_and_detect_synchronization(arguments)
        if shapes not in self._captures:
            self._captures[shapes] = self._capture_graph([argument.clone() for argument in arguments])
        capture = self._captures[shapes]
        for static_argument, argument in zip(capture.arguments, arguments, strict=True):
            static_argument.copy_(argument)
        capture.graph.replay()
        return capture.result

    def release_graphs(self) -> None:
        """Free the graphs now. Left to the garbage collector, they could be destroyed during another capture."""
        torch.cuda.current_stream().synchronize()
        self._captures.clear()

    def _call_and_detect_synchronization(self, arguments: tuple[Tensor, ...]) -> Tensor:
        previous_mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._function(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        if any("called a synchronizing CUDA operation" in str(warning.message) for warning in caught_warnings):
            self._is_capturable = False
            hardware.warn_performance(
                "Training runs without CUDA graphs, which is slower: the model synchronizes in a step."
            )
        return result

    def _capture_graph(self, arguments: list[Tensor]) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory_pool, torch.cuda.current_stream()):
            result = self._function(*arguments)
        return _Capture(graph, arguments, result)
