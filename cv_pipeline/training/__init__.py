"""The Lightning Trainer with its callbacks and loggers, and the final evaluation."""
