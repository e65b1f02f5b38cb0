"""All that is needed to build a network again, as plain data."""

from dataclasses import dataclass

OWN = "own"


@dataclass(frozen=True, kw_only=True)
class Architecture:
    encoder: str
    """A timm architecture, a built-in encoder, or OWN for a module that the user supplies."""
    width: int
    """Channels of the pyramid and the head."""
    min_stride: int
    """Input pixels for each cell of the finest map that the head reads."""
    max_stride: int
    """The encoder is cut after the stage of this stride."""
    depth: int = 4
    """Blocks or layers, in the encoders that have a choice."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
