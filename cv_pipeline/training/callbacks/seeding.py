"""Seeding what torch itself draws during training."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from cv_pipeline import ranks


class SeedEachEpoch(Callback):
    """Dropout draws from torch's own generators, whose state a checkpoint does not hold. `Fit` puts them back."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_index: int) -> None:
        if batch_index == 0:
            seed = int(np.random.SeedSequence([self.seed, trainer.current_epoch, ranks.rank()]).generate_state(1)[0])
            # Not `torch.manual_seed`, which would reach the devices that this run does not use.
            torch.default_generator.manual_seed(seed)
            if module.device.type != "cpu":
                torch.get_device_module(module.device).manual_seed(seed)
