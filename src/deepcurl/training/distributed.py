"""Assembling a global batch from the processes of torch's process group."""

import torch
from torch import Tensor, distributed


def _gather_tensor(tensor: Tensor) -> Tensor:
    """Return `tensor` (B, ...) of all W processes as (B, W, ...). Its shape must be equal in all of them."""
    parts = [torch.empty_like(tensor) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, tensor)
    return torch.stack(parts, dim=1)


def gather_batch(rows: Tensor, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `rows` (B,), `logits` (B, C) and `labels` (B,) of all processes. B may differ between them.

    The shards are interleaved, which restores the order of a batch that `CurriculumSampler` or `DistributedSampler`
    has split. Without a process group, the arguments are returned unchanged.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return rows, logits, labels
    row_counts = _gather_tensor(torch.tensor([len(rows)], device=logits.device))
    # One collective for all three: float64 represents the indices and the logits exactly.
    packed = logits.new_zeros((int(row_counts.max()), logits.shape[1] + 2), dtype=torch.float64)
    packed[: len(rows)] = torch.column_stack([rows.double(), labels.double(), logits.double()])
    is_present = torch.arange(len(packed), device=logits.device)[:, None] < row_counts
    batch = _gather_tensor(packed)[is_present]
    return batch[:, 0].long(), batch[:, 2:].float(), batch[:, 1].long()
