"""The page's names for scores, and its sentences about examples and costs."""

from collections.abc import Sequence

from cv_pipeline.console import counted
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.findings import Cost, Example
from cv_pipeline.targets import Anomaly, Instances, Label, Mask, Tags, Target

_TITLES = {
    "map": "mAP",
    "map_50": "mAP at IoU 0.5",
    "mask_map": "Mask mAP",
    "mask_map_50": "Mask mAP at IoU 0.5",
    "keypoint_map": "Keypoint mAP",
    "keypoint_map_50": "Keypoint mAP at OKS 0.5",
    "pixel_error": "Median error, pixels",
    "count_error": "Mean error of an image's count",
    "auroc": "AUROC",
    "pixel_auroc": "AUROC of pixels",
    "oks": "OKS",
    "miou": "mIoU",
    "f1": "F1",
    "ap": "AP",
    "ap_50": "AP at 0.5",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "baseline_mae": "MAE of guessing the mean",
    "micro_f1": "F1 of all labels pooled",
    "mean_ap": "Mean AP",
    "foreground_iou": "Foreground IoU",
    "object_f1": "Object F1",
    "iou": "IoU",
    "top5_accuracy": "Top-5 accuracy",
    "background": "False",
}
_RATES = ("precision", "recall", "f1")

MEANINGS: dict[type[Target], dict[str, str]] = {
    Instances: {
        "wrong_class": "A box on an object, under another name.",
        "poor_localisation": "A box that overlaps an object, but too little to match it.",
        "duplicate": "A second box on an object that was found.",
        "background": "A box that overlaps no label by 0.1.",
        "missed": "An object that no box matches. One with only a poorly placed box counts here too.",
    },
    Mask: {
        "missed": "An object that is mostly given other classes. Each class's largest come first.",
        "background": "A predicted region that lies mostly on other classes. Each class's largest come first.",
        "wrong_class": "The pixels of one class that are given another, for the pairs with the most.",
    },
    Tags: {
        "missed": "A class that is labelled and not predicted.",
        "background": "A class that is predicted and not labelled.",
    },
}
"""The kinds of error that get close-ups."""

_EXAMPLES: dict[type[Target], dict[str, str]] = {
    Label: {"right": "predicted {prediction}{score}", "wrong_class": "labelled {label}, predicted {prediction}{score}"},
    Anomaly: {"right": "predicted {prediction}", "wrong_class": "labelled {label}, predicted {prediction}"},
    Tags: {
        "right": "labelled and predicted {label}{score}",
        "missed": "{label} is labelled, and not predicted",
        "background": "{prediction} is predicted{score}, and not labelled",
    },
    Instances: {
        "right": "found {label}{score}",
        "wrong_class": "labelled {label}, predicted {prediction}{score}",
        "poor_localisation": "predicted {prediction}{score}, poorly placed",
        "duplicate": "predicted {prediction}{score}, on an object that was found already",
        "background": "predicted {prediction}{score}, which matches no label",
        "missed": "labelled {label}, and no box matches it",
    },
    Mask: {
        "right": "{pixels} of {label} in this image are right",
        "wrong_class": "{pixels} of {label} in this image are predicted as {prediction}",
        "missed": "labelled {label} ({pixels}), and mostly missed",
        "background": "predicted {prediction} ({pixels}), mostly on other classes",
    },
}
_CAUSES = {
    "class": "The {class_word} {first}",
    "pair": "Confusing {first} and {second}",
    "small": "Objects under {size:g} pixels across",
    "loose": "Objects that match at {overlap} 0.5, and could fit more closely",
    "outliers": "The worst tenth of the images",
    "missed": "{things} that are not found",
    "background": "False {unit}",
    "wrong_class": "Boxes with the wrong class",
    "poor_localisation": "Poorly placed boxes",
    "duplicate": "Duplicate boxes",
}


def title(name: str) -> str:
    rate, _, percent = name.rpartition("_")
    if rate in _RATES and percent.isdecimal():
        return f"{title(rate)} at {int(percent) / 100:g}"
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def named(classes: Sequence[str], index: int | None) -> str:
    """In quotes, and a number with the word class before it."""
    if index is None:
        return "nothing"
    return f"“{classes[index]}”" if any(map(str.isalpha, classes[index])) else f"class “{classes[index]}”"


def of_example(example: Example, evaluation: Evaluation) -> str:
    classes = evaluation.scores.classes
    return _EXAMPLES[evaluation.dataset.kind][example.kind].format(
        label=named(classes, example.label),
        prediction=named(classes, example.prediction),
        score=f" ({example.weight:.2f})" * bool(evaluation.scores.curves),
        pixels=counted(int(example.weight), "pixel"),
    )


def of_suspect(suspect: Example, classes: Sequence[str]) -> str:
    label, prediction = named(classes, suspect.label), named(classes, suspect.prediction)
    if suspect.prediction is None:
        return f"the model does not see the labelled {label}"
    if suspect.label is None:
        return f"the model sees {prediction} where it is not labelled"
    if suspect.label == suspect.prediction:
        return f"the model draws the box of this {label} otherwise"
    return f"the model sees {prediction} where the labels have {label}"


def of_cost(cost: Cost, evaluation: Evaluation) -> str:
    classes, kind = evaluation.scores.classes, evaluation.dataset.kind
    first, second, *_ = (*(named(classes, index) for index in cost.classes), "", "")
    return _CAUSES.get(cost.cause, title(cost.cause)).format(
        class_word=kind.class_word,
        first=first.removeprefix("class ") if cost.cause == "class" else first,
        second=second,
        size=cost.size,
        overlap=evaluation.scores.overlap,
        things="Objects" if kind.spatial else "Classes",
        unit="boxes, away from any label" if kind.spatial else "alarms",
    )
