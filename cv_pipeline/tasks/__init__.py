"""One LightningModule a task, which its YAML file names, on a small shared base; metrics, losses and optimisers."""
