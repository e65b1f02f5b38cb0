_target_: cv_pipeline.tasks.optimizers.Muon
lr: auto  # 0.001 × √batch size, within the task's recipe.lr
weight_decay: 0.05
momentum: 0.9
fused: true
