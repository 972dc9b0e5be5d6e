id: Cosine
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: ${steps}
step_frequency: batch
