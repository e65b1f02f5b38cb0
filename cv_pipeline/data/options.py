"""What a user can say about a data set."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    root: Path
    cache_dir: Path
    format: str | None
    classes: list[str] | None
    """Names for numbered classes, in place of a class file."""
    void: list[str] | None
    """Mask values or #rrggbb colours to ignore. None works them out."""
    split_seed: int
    val_share: float
    test_share: float
    max_lost_share: float
