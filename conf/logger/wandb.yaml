# Weights & Biases as well as the local logs. The keys after `to` are those of Lightning's WandbLogger.
to: [csv, tensorboard, wandb]
project: cv-pipeline
entity: null
name: null      # null is the run folder's name
group: null     # null groups the jobs of a multirun
tags: []
notes: null
offline: false  # without a login it is offline anyway
log_model: true
