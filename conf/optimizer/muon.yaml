_target_: cv_pipeline.tasks.optimizers.Muon
lr: auto  # 0.001 × √batch size, from 0.003 to 0.01
weight_decay: 0.05
momentum: 0.9
fused: true
