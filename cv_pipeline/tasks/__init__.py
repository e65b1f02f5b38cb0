"""One LightningModule a task, which its YAML file names, on a small shared base; the losses and optimisers."""
