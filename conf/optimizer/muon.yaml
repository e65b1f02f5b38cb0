_target_: cv_pipeline.tasks.optimizers.Muon
lr: 3e-3
weight_decay: 0.05
momentum: 0.9
fused: true
