"""The training loop that members, heads and students share, with its datasets, callbacks and checkpoints."""
