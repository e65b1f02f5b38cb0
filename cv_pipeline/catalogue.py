"""The table of tasks. It holds names, which are imported on use, so that any layer can ask it and torch comes late.

How a task trains by default (its LightningModule, loss and augmentation) is config, in `conf/task/`.
"""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from cv_pipeline.data.sources.synthetic import BuiltInData
    from cv_pipeline.data.target_batches import TargetBatch
    from cv_pipeline.inference.tiling import JoinTiles
    from cv_pipeline.scoring.scores import Scorer
    from cv_pipeline.targets import Target
    from cv_pipeline.tasks.added_metrics import MetricInputs
    from cv_pipeline.tasks.loss_terms import Terms


Value = TypeVar("Value")


class _Imported(Generic[Value]):
    """A column of the table. Each task's entry is imported when it is first read, and is None if there is none."""

    def __set_name__(self, owner: type, column: str) -> None:
        self.column = column

    def __get__(self, task: "Task", owner: type) -> Value:
        name = task.names.get(self.column)
        value: Any = name and resolve_name(f"cv_pipeline.{name}")
        vars(task)[self.column] = value
        return value  # type: ignore[no-any-return]


class Task:
    kind: "_Imported[type[Target]]" = _Imported()
    """Of its labels and its predictions."""
    batch: "_Imported[type[TargetBatch]]" = _Imported()
    """That kind as tensors."""
    scorer: "_Imported[type[Scorer[Any]]]" = _Imported()
    metric_inputs: "_Imported[MetricInputs]" = _Imported()
    """What torchmetrics' own classes are given."""
    built_in_data: "_Imported[BuiltInData]" = _Imported()
    loss_terms: "_Imported[Callable[..., Terms] | None]" = _Imported()
    """What its losses are mixed from. None where the loss depends on the architecture."""
    join_tiles: "_Imported[JoinTiles | None]" = _Imported()
    """None for the tasks that see whole images."""

    def __init__(
        self, *, architecture: str, fields: Mapping[str, str] = {}, trains_layers: bool = True, **names: str
    ) -> None:
        """`fields` are what it adds to each of a detector's boxes, by their keys and kinds."""
        self.architecture, self.fields, self.trains_layers, self.names = architecture, fields, trains_layers, names


_OBJECTS: dict[str, Any] = {
    "kind": "targets:Instances",
    "batch": "data.target_batches:BoxBatch",
    "metric_inputs": "tasks.added_metrics:INSTANCES",
    "join_tiles": "inference.tiling:join_instances",
}

TASKS = {
    "classification": Task(
        kind="targets:Label",
        batch="data.target_batches:LabelBatch",
        architecture="classifier",
        scorer="scoring.classification:ClassificationScorer",
        metric_inputs="tasks.added_metrics:LABELS",
        built_in_data="data.sources.synthetic:CLASS_FOLDERS",
        loss_terms="tasks.loss_terms:ClassTerms",
    ),
    "multilabel": Task(
        kind="targets:Tags",
        batch="data.target_batches:TagBatch",
        architecture="multilabel_classifier",
        scorer="scoring.multilabel:MultilabelScorer",
        metric_inputs="tasks.added_metrics:TAGS",
        built_in_data="data.sources.synthetic:TABLE_OF_LABELS",
        loss_terms="tasks.loss_terms:TagTerms",
    ),
    "regression": Task(
        kind="targets:Values",
        batch="data.target_batches:ValueBatch",
        architecture="regressor",
        scorer="scoring.regression:RegressionScorer",
        metric_inputs="tasks.added_metrics:VALUES",
        built_in_data="data.sources.synthetic:TABLE_OF_NUMBERS",
        loss_terms="tasks.loss_terms:ValueTerms",
    ),
    "detection": Task(
        architecture="fcos",
        fields={},
        scorer="scoring.detection:DetectionScorer",
        built_in_data="data.sources.synthetic:COCO_BOXES",
        **_OBJECTS,
    ),
    "instance_segmentation": Task(
        architecture="fcos_masks",
        fields={"segmentation": "mask"},
        scorer="scoring.instance_segmentation:InstanceScorer",
        built_in_data="data.sources.synthetic:COCO_MASKS",
        **_OBJECTS,
    ),
    "keypoints": Task(
        architecture="fcos_keypoints",
        fields={"keypoints": "keypoints"},
        scorer="scoring.keypoints:KeypointScorer",
        built_in_data="data.sources.synthetic:COCO_KEYPOINTS",
        **_OBJECTS,
    ),
    "rotated_detection": Task(
        architecture="fcos_rotated",
        fields={"corners": "corners"},
        scorer="scoring.detection:RotatedScorer",
        built_in_data="data.sources.synthetic:DOTA_BOXES",
        **_OBJECTS,
    ),
    "segmentation": Task(
        kind="targets:Mask",
        batch="data.target_batches:MaskBatch",
        architecture="semantic_fpn",
        scorer="scoring.segmentation:SegmentationScorer",
        metric_inputs="tasks.added_metrics:MASKS",
        built_in_data="data.sources.synthetic:MASK_IMAGES",
        loss_terms="tasks.loss_terms:ClassTerms",
        join_tiles="inference.tiling:join_masks",
    ),
    "anomaly": Task(
        kind="targets:Anomaly",
        batch="data.target_batches:AnomalyBatch",
        architecture="patch_memory",
        trains_layers=False,
        scorer="scoring.anomaly:AnomalyScorer",
        metric_inputs="tasks.added_metrics:ANOMALIES",
        built_in_data="data.sources.synthetic:WOVEN_PARTS",
        join_tiles="inference.tiling:join_anomalies",
    ),
}
