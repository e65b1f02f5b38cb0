"""Assembling a Lightning Trainer: pacing, keeping the best model, progress and loggers."""
