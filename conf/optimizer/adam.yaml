_target_: torch.optim.Adam
lr: 2e-3
weight_decay: 0.0
betas: [0.9, 0.99]
fused: true
