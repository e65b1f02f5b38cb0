# Weights & Biases as well as the local logs. The keys after `to` are those of Lightning's WandbLogger.
to: [csv, tensorboard, wandb]
project: cv-pipeline
entity: null
name: null      # null is the run folder's name
group: null     # null groups the jobs of a multirun
tags: []
notes: null
save_dir: null  # null is the run folder
version: null   # the run's id
prefix: null    # before each metric's name
offline: false  # without a login it is offline anyway
log_model: true
