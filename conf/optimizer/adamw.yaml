_target_: torch.optim.AdamW
lr: 3e-3
weight_decay: 0.05
betas: [0.9, 0.99]
fused: true
