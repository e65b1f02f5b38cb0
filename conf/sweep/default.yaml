# For each option, a list of choices or a range. See docs/sweeps.md.
space:
  optimizer:
    lr: {low: 5e-4, high: 1e-2, log: true}
    weight_decay: {low: 1e-3, high: 0.3, log: true}
  schedule:
    decay: {low: 0.3, high: 0.9}
