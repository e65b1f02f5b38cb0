"""What a dashboard can show besides numbers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from cv_pipeline.report.outcomes import Rules
from cv_pipeline.report.pictures import Photo
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.scores import Curve
from cv_pipeline.targets import Target


class Compared(NamedTuple):
    name: str
    photo: Photo
    prediction: Target
    """What reaches the thresholds."""
    truth: Target


class Dashboard(ABC):
    """`Dashboards` decides what is shown and under which name. Each of these only puts it into its own form."""

    @abstractmethod
    def log_rows(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], step: int) -> None: ...

    @abstractmethod
    def log_curves(self, name: str, curves: Mapping[str, Curve], step: int) -> None:
        """Precision against recall, by class."""

    @abstractmethod
    def log_confusion(self, name: str, evaluation: Evaluation, step: int) -> None: ...

    @abstractmethod
    def log_pictures(self, name: str, pictures: Sequence[tuple[Image.Image, Sequence[str]]], step: int) -> None:
        """Each with the lines of its caption."""

    @abstractmethod
    def log_predictions(self, name: str, images: Sequence[Compared], rules: Rules, step: int) -> None: ...

    def log_model(self, file: Path) -> None:  # noqa: B027
        """One on this machine has the file beside it already."""
