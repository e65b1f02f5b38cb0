"""Predictions and truth in, scores out, without torch. One scorer a task serves validation and `evaluate`."""
