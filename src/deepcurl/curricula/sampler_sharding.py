"""Keeps Lightning and Accelerate from sharding a batch sampler that already shards its batches."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from deepcurl.errors import DeepCurlError
from deepcurl.training.external_runs import LightningRun, find_external_run
from deepcurl.utils.call_stack import get_loaded_classes, iterate_method_calls


def get_process_group_shard() -> tuple[int, int]:
    """Return the rank and world size of torch's process group, or (0, 1) without one. This does not import torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def count_accelerate_shards() -> int:
    """Return the number of processes over which a calling Accelerate wrapper distributes the batches, or 1.

    Such a wrapper gives batch i to process i % count, so the sampler must yield the shards of all processes in turn.
    """
    wrapper_classes = get_loaded_classes(["accelerate.data_loader"], ["BatchSamplerShard", "DataLoaderDispatcher"])
    for wrapper, _, _ in iterate_method_calls(wrapper_classes):
        process_count = getattr(wrapper, "state", wrapper).num_processes
        if wrapper.split_batches and process_count > 1:
            raise DeepCurlError("CurriculumSampler's batch_size is per process: set Accelerate's split_batches=False")
        return process_count
    return 1


@dataclass
class _DropLastFlag:
    """A false `drop_last` that refers to its sampler."""

    sampler: Any

    def __bool__(self) -> bool:
        return False


class _SamplerProxy:
    """Forwards to `sampler`. If `__new__` returned the sampler itself, Python would call its `__init__` again."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._sampler)

    def __len__(self) -> int:
        return len(self._sampler)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sampler, name)


class SelfShardingSampler:
    """A base class for a batch sampler that must survive Lightning's default `use_distributed_sampler=True`.

    Lightning replaces a batch sampler `s` by `type(s)(distributed_sampler, batch_size=s.batch_size,
    drop_last=s.drop_last)`, which would lose all other arguments. Here that call returns a proxy of `s`.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(flag := keywords.get("drop_last"), _DropLastFlag):
            return _SamplerProxy(flag.sampler)
        return super().__new__(cls)

    @property
    def drop_last(self) -> _DropLastFlag:
        """False. The attribute exists only for Lightning's training loop, because other callers do not pass it back."""
        if not isinstance(find_external_run(include_hooks=False), LightningRun):
            raise AttributeError("drop_last")
        return _DropLastFlag(self)
