"""What all architectures share: normalising, the encoder, and the way from pixels to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from inspect import signature
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.errors import InputError
from cv_pipeline.nets.encoders import BUILT_IN, encoder_class
from cv_pipeline.nets.hardware import in_layout_for_device
from cv_pipeline.nets.local_pooling import pool_over_windows
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.nets.timm_encoder import TimmEncoder
from cv_pipeline.nets.vit_encoder import HybridEncoder, ViTEncoder
from cv_pipeline.targets import Decoding, Outputs

OwnNetwork = Callable[..., nn.Module]
"""Builds a user's module, and is given `num_classes` if it takes it. See docs/extending.md."""

_LEAST_FILTER_SIDE = 8
_TRANSFORMER_RATE = 0.025
"""Of the head's. A foundation model forgets at the rates that suit the rest."""


class OwnCode(NamedTuple):
    """The parts of a network that the user supplies, each time that it is built."""

    encoder: OwnNetwork | None = None
    architecture: "type[Network] | None" = None


def lies_in(name: str, layers: Sequence[str]) -> bool:
    """Whether a tensor's name is one of `layers`, or lies under one."""
    return any(f"{name}.".startswith(f"{layer}.") for layer in layers)


def tensors_in(raw: object) -> list[Tensor]:
    if isinstance(raw, Mapping | tuple | list):
        return [tensor for part in (raw.values() if isinstance(raw, Mapping) else raw) for tensor in tensors_in(part)]
    return [raw] if isinstance(raw, Tensor) else []


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """In eval mode inside the block. Afterwards each layer has its own mode again."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


class Network(nn.Module, ABC):
    """An encoder and a head. Each may have `class_layers`, `regression_layers` and `no_weight_decay()`."""

    task: ClassVar[str]
    output_names: ClassVar[tuple[str, ...]]
    """Of what `decode` gives, before any of `field_names`."""
    field_names: ClassVar[tuple[str, ...]] = ()
    """The further fields that it predicts for each object."""
    own_output_dimensions: ClassVar[int | None] = None
    """How many dimensions the logits have, if a user's module gives them itself and needs no head."""
    transformer_class: ClassVar[type[ViTEncoder]] = ViTEncoder
    """How it reads a vision transformer that has no stem beside it."""
    _in_bfloat16: tuple[str, ...] = ()
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: Architecture,
        num_classes: int,
        size: tuple[int, int],
        *,
        encoder_weights: str | None = None,
        own: OwnNetwork | None = None,
    ) -> None:
        """`size` is the input's (height, width)."""
        super().__init__()
        self.num_classes, self.size = num_classes, size
        built_in = encoder_class(architecture.encoder) if architecture.encoder in BUILT_IN else None
        self.flat = getattr(built_in, "flat", False)
        if self.flat and self.own_output_dimensions != 2:
            raise InputError(
                f"model={architecture.encoder} has no spatial feature maps, so it cannot find boxes or masks. "
                "Use model=convnet."
            )
        is_plain_transformer = architecture.token_stride is not None and architecture.stem is None
        self._stride = stride = 1 if self.flat or is_plain_transformer else architecture.max_stride
        self.padded_size = self._padded(size)
        self.register_buffer("mean", 255 * torch.tensor(architecture.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(architecture.std).view(1, 3, 1, 1), persistent=False)
        if own is not None:
            self.encoder = own(num_classes=num_classes) if "num_classes" in signature(own).parameters else own()
        elif built_in is not None:
            self.encoder = built_in(architecture, self.padded_size)
        elif architecture.stem is not None:
            self.encoder = HybridEncoder(architecture, self.padded_size, encoder_weights)
        elif architecture.token_stride is not None:
            self.encoder = self.transformer_class(
                architecture.encoder, architecture.token_stride, self.padded_size, encoder_weights
            )
        else:
            self.encoder = TimmEncoder(architecture.encoder, stride, self.padded_size, encoder_weights)

        with torch.no_grad():
            blank = torch.zeros(1, 3, *self.padded_size)
            if isinstance(self.encoder, TimmEncoder):
                self.encoder.eval().settle_size(blank)
            probe = self.encoder.eval()(blank)
        if architecture.window:
            pool_over_windows(self._backbone, [min(side, architecture.window) for side in self.padded_size])
        self.encoder.train()
        self.head: nn.Module | None = None
        if isinstance(probe, Sequence) and probe and all(isinstance(one, Tensor) and one.ndim == 4 for one in probe):
            strides = [self.padded_size[1] / one.shape[3] for one in probe]
            self.head = self.build_head([one.shape[1] for one in probe], strides, architecture, **architecture.options)
        elif not (
            isinstance(probe, Tensor) and probe.ndim == self.own_output_dimensions and probe.shape[1] == num_classes
        ):
            given = tuple(probe.shape) if isinstance(probe, Tensor) else type(probe).__name__
            raise InputError(
                f"model.network gave {given}. It must give a list of (B, C, h, w) feature maps, or logits for the "
                f"{num_classes} classes: (B, classes) for whole images, (B, classes, h, w) to segment."
            )

    @property
    def _backbone(self) -> nn.Module:
        """The encoder, or the stem beside a transformer."""
        return self.encoder.stem if isinstance(self.encoder, HybridEncoder) else self.encoder

    @property
    def class_layers(self) -> list[str]:
        """The names of the modules whose tensors have a row for each class. A user's module may name its own."""
        parts = ((name, getattr(part, "class_layers", ())) for name, part in self.named_children())
        return [f"{name}.{layer}" for name, layers in parts for layer in layers]

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Filters that mix many inputs; the other weights; and biases, norms and all else that gets no weight decay."""
        no_decay, output_layers = set(), list(self.class_layers)
        for part_name, part in self.named_children():
            no_decay |= {f"{part_name}.{name}" for name in getattr(part, "no_weight_decay", set)()}
            output_layers += [f"{part_name}.{name}" for name in getattr(part, "regression_layers", ())]
        filters, weights, others, pretrained = [], [], [], []
        for name, parameter in self.named_parameters():
            if not parameter.requires_grad:
                continue
            if isinstance(self.encoder, ViTEncoder) and name.startswith("encoder.body."):
                pretrained.append(parameter)
            elif parameter.ndim < 2 or name in no_decay:
                others.append(parameter)
            elif min(parameter.shape[:2]) >= _LEAST_FILTER_SIDE and not lies_in(name, output_layers):
                filters.append(parameter)
            else:
                weights.append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": filters, "filters": True},
            {"params": weights},
            {"params": others, "weight_decay": 0.0},
            {"params": pretrained, "weight_decay": 0.0, "lr_scale": _TRANSFORMER_RATE},
        ]
        return [group for group in groups if group["params"]]

    def freeze(self, stride: int) -> None:
        """Stop training all that leads to the encoder's maps of up to this stride, but never its last map."""
        with torch.enable_grad():
            maps = self._backbone.eval()(torch.zeros(1, 3, *self.padded_size))
        early = [one for one in maps[:-1] if self.padded_size[1] <= stride * one.shape[3]] if self.head else []
        nodes, seen = [one.grad_fn for one in early], set()
        while nodes:
            if (node := nodes.pop()) is not None and node not in seen:
                seen.add(node)
                nodes += [source for source, _ in node.next_functions]
                if hasattr(node, "variable"):
                    node.variable.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """A frozen BatchNorm keeps its statistics too."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.requires_grad:
                module.training = False
        return self

    @abstractmethod
    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        """A module that takes the encoder's maps and the padded (height, width).

        Any further keywords of this method are the architecture's options.
        """

    @abstractmethod
    def decode(self, raw: Any, decoding: Decoding) -> tuple[Tensor, ...]:
        """From what `forward` gives to the tensors of `output_names` and `field_names`, all with the batch first."""

    def named(self, decoded: Sequence[Tensor]) -> Outputs:
        """What `decode` gave, in NumPy and by name."""
        names = (*self.output_names, *self.field_names)
        return {name: tensor.cpu().numpy() for name, tensor in zip(names, decoded, strict=True)}

    def forward(self, images: Tensor, cached: Tensor | None = None) -> Any:
        """(B, 3, height, width) floats from 0 to 255, and perhaps their `frozen_features`."""
        return self.with_maps(images, cached)[0]

    def with_maps(self, images: Tensor, cached: Tensor | None = None) -> tuple[Any, Any]:
        """What `forward` gives, and what the encoder did."""
        with self._precision_of("encoder"):
            features = self.encode(images, cached)
        with self._precision_of("head"):
            return self.finish(features, self._padded(images.shape[2:])), features

    def constant_weights(self) -> dict[str, Tensor]:
        """A transformer's frozen ones. They are most of the network, and no checkpoint or average needs them."""
        parameters = self.encoder.body.named_parameters() if isinstance(self.encoder, ViTEncoder) else ()
        return {f"encoder.body.{name}": one for name, one in parameters if not one.requires_grad}

    def frozen_features(self, images: Tensor) -> Tensor:
        """What the frozen part of a transformer makes of the images."""
        assert isinstance(self.encoder, ViTEncoder)
        return self.encoder.frozen_features(self._normalised(images))

    def _precision_of(self, part: str) -> AbstractContextManager[Any]:
        return torch.autocast("cpu") if self.training and part in self._in_bfloat16 else nullcontext()

    def prepare_to_train_on_cpu(self, *, in_bfloat16: bool) -> None:
        """Grouped convolutions can be far slower in bfloat16. A part that has any outside a stand-in is spared."""
        if isinstance(backbone := self._backbone, TimmEncoder):
            backbone.train_through_stand_in(self.padded_size)
        self._in_bfloat16 = ()
        for name, part in self.named_children() if in_bfloat16 else ():
            groups = {layer.groups for layer in part.modules() if isinstance(layer, nn.Conv2d)}
            self._in_bfloat16 += (name,) * (
                groups == {1} or (part is self.encoder and isinstance(backbone, TimmEncoder))
            )

    def _padded(self, size: Sequence[int]) -> tuple[int, int]:
        height, width = (-(-side // self._stride) * self._stride for side in size)
        return height, width

    def _normalised(self, images: Tensor) -> Tensor:
        normalised = in_layout_for_device((images - self.mean) / self.std)
        height, width = self._padded(images.shape[2:])
        below, beside = height - images.shape[2], width - images.shape[3]
        return F.pad(normalised, (0, beside, 0, below)) if below or beside else normalised

    def encode(self, images: Tensor, cached: Tensor | None = None) -> Any:
        return self.encoder(self._normalised(images), *([] if cached is None else [cached]))

    def finish(self, features: Any, size: tuple[int, int]) -> Any:
        """`size` is the padded (height, width) of what was encoded, which in training may be a window of the input."""
        return features if self.head is None else self.head(features, size)

    def predict(self, images: Tensor, decoding: Decoding) -> tuple[Tensor, ...]:
        """(B, height, width, 3) uint8 RGB. It is cast first, as TensorRT can do nothing else with uint8."""
        return self.decode(self(images.float().permute(0, 3, 1, 2)), decoding)
