# Lightning's Trainer arguments. null is Lightning's default; add any other with +trainer.NAME=VALUE.
accelerator: auto
devices: null                  # on each machine: a count, a list of GPU numbers, or auto for all; null is all for a long run
num_nodes: 1
precision: auto                # mixed on CUDA, and in part on CPUs with bfloat16 instructions
max_epochs: auto               # follows the size of the data set, or the budget
check_val_every_n_epoch: auto  # about a tenth of the time, and always at the end
num_sanity_val_steps: 0
enable_checkpointing: true
enable_progress_bar: true
max_steps: null
max_time: null
limit_train_batches: null
limit_val_batches: null
accumulate_grad_batches: null
gradient_clip_val: null
deterministic: null
benchmark: null
fast_dev_run: null
log_every_n_steps: null
sync_batchnorm: null
