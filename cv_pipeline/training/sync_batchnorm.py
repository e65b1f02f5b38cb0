"""BatchNorm over the batches of all GPUs."""

from typing import Any

from lightning.pytorch.plugins import LayerSync
from torch import nn

from cv_pipeline.nets.timm_library import import_timm


class SyncBatchNorm(LayerSync):
    """Lightning's own would drop the activations that timm keeps inside its BatchNorms, and thaw frozen statistics."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.originals: dict[str, nn.Module] = {}

    def apply(self, model: nn.Module) -> nn.Module:
        layers = import_timm().layers
        # A subclass may do more than the converter knows.
        known = (nn.BatchNorm1d, nn.BatchNorm2d, layers.BatchNormAct2d)
        for name, layer in list(model.named_modules()):
            if type(layer) in known and all(parameter.requires_grad for parameter in layer.parameters()):
                self.originals[name] = layer
                model.set_submodule(name, layers.convert_sync_batchnorm(layer, self.group))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        """The originals share their weights and statistics with the layers that stood in for them."""
        for name, layer in self.originals.items():
            model.set_submodule(name, layer)
        self.originals = {}
        return model
