"""The callbacks of a run. `training/trainer.py` gives their order."""
