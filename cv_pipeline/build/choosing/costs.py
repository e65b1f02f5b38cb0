"""What a transformer costs and what a run can afford, in multiply-adds."""

import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cv_pipeline.build.devices import gpu_count
from cv_pipeline.config.sections import Config
from cv_pipeline.parallel import CORES

LIGHT_STRIDE, FULL_STRIDE = 16, 32
"""The light network's encoder is cut after the stage of the first stride, and its last stage has the second."""
SCORING_COST = 2
"""Scoring is in float32, as prediction will be, while the rest may have half precision."""
_MOST_CACHE_BYTES = 8e9
START_UP_SECONDS = 10
_COUNTED_SHARE = 0.75
"""Of a budget. The probes, the head and the report take the rest."""
LAPTOP_PIXELS_PER_SECOND = 5e6
"""In training the light network."""
_CORE_SPEEDS = {"bfloat16": 110e9, "AVX512": 55e9}
_LIGHT_SLOWDOWNS, _PLAIN_LIGHT_SLOWDOWN = {"bfloat16": 1.0, "AVX512": 1.5}, 2.5
_PLAIN_CORE_SPEED, _GPU_SPEED = 35e9, 5e12
_USUAL_WORK, _USUAL_GPU_WORK = 48e12, 1000e12
"""With no budget: about four minutes, on two cores with bfloat16 instructions or on a GPU."""
_SHAPES = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}


class Transformer(NamedTuple):
    name: str
    width: int
    blocks: int
    patch: int

    def block_work(self, tokens: float) -> float:
        return 12 * self.width**2 * tokens + 2 * self.width * tokens**2


def plain_transformer(name: str) -> Transformer | None:
    """Told by timm's name, so that torch need not be imported."""
    found = re.match(rf"(?:vit|deit3?)_({'|'.join(_SHAPES)})_patch(\d+)_(?!rope)", name)
    return Transformer(name, *_SHAPES[found[1]], int(found[2])) if found else None


@dataclass(frozen=True)
class Means:
    config: Config
    may_be_timed: bool = False
    slowdown: float = 1
    """How many times as long as usual the CPU was seen to take."""

    @cached_property
    def has_gpu(self) -> bool:
        return shutil.which("nvidia-smi") is not None and gpu_count(self.config.trainer) > 0

    @cached_property
    def speed(self) -> float:
        """For each second. But for the `slowdown`, it is the hardware's usual speed, so that a choice repeats."""
        from cv_pipeline.nets.hardware import cpu_instructions

        return (
            _GPU_SPEED if self.has_gpu else self._on_all_cores(_CORE_SPEEDS.get(cpu_instructions(), _PLAIN_CORE_SPEED))
        )

    def light_seconds(self, pixels: float) -> float:
        """For training the light network on so many."""
        from cv_pipeline.nets.hardware import cpu_instructions

        slowdown = _LIGHT_SLOWDOWNS.get(cpu_instructions(), _PLAIN_LIGHT_SLOWDOWN)
        return 0 if self.has_gpu else pixels * slowdown / self._on_all_cores(LAPTOP_PIXELS_PER_SECOND / 2)

    def caches(self, values: float) -> bool:
        """Whether so many features are cached. A GPU needs no cache, and Albumentations' pictures never repeat."""
        augment = self.config.augment
        return not (self.has_gpu or (augment and augment.transforms)) and 2 * values <= _MOST_CACHE_BYTES

    def _on_all_cores(self, speed: float) -> float:
        return float(speed * min(CORES, 2) * max(1, CORES / 2) ** 0.7) / self.slowdown

    @property
    def seconds(self) -> float | None:
        """What a budget leaves for the encoder."""
        budget = self.config.budget
        return None if budget is None else _COUNTED_SHARE * (budget - START_UP_SECONDS * self.slowdown)

    def duration(self, work: float, scoring: float = 0) -> float:
        """In seconds. `scoring` is the further work that is in float32 on any machine."""
        from cv_pipeline.nets.hardware import cpu_instructions

        has_half_precision = self.has_gpu or cpu_instructions() == "bfloat16"
        return (work + scoring * (SCORING_COST if has_half_precision else 1)) / self.speed

    def affords(self, work: float, scoring: float = 0) -> bool:
        total = work + SCORING_COST * scoring
        if (seconds := self.seconds) is None:
            return total <= (_USUAL_GPU_WORK if self.has_gpu else _USUAL_WORK)
        # A run too short for any CPU is answered without importing torch.
        is_hopeless = not self.has_gpu and total > seconds * self._on_all_cores(_CORE_SPEEDS["bfloat16"])
        return not is_hopeless and self.duration(work, scoring) <= seconds


class Choice(NamedTuple):
    settings: dict[str, object]
    """For the keys that are still `auto`."""
    reason: str
    seconds: float | None = None
    """How long a run with no budget should take."""

    @property
    def is_transformer(self) -> bool:
        return "model.encoder" in self.settings

    def with_pace(self, means: Means) -> "Choice":
        return self._replace(reason=f"{self.reason}; this machine takes {means.slowdown:.1f} times as long as usual")
