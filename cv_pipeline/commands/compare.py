"""`compare`: score training runs on the held-out images that they share, and say what differed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cv_pipeline.build.dataset import cache_dir_of, data_options, holding_cache
from cv_pipeline.build.held_out import refuse_other_classes
from cv_pipeline.build.predictor import predictor_for
from cv_pipeline.build.usage import for_verb
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, say
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.loading.prepared import with_findings
from cv_pipeline.errors import InputError
from cv_pipeline.launch.past_runs import PastRun, comparable_groups, find_runs
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.records import Dataset

if TYPE_CHECKING:
    from cv_pipeline.report.comparison import Group
    from cv_pipeline.scoring.evaluation import Evaluation


def _here(run: PastRun, asked: Config) -> Config:
    """Its own config, for scoring its model on this machine."""
    own = {
        "weights": str(run.weights),
        "cache_dir": str(cache_dir_of(asked)),
        "trainer.accelerator": asked.trainer.accelerator,
    }
    as_stored = {"threshold": "auto"} | {
        f"scoring.{key}": None for key in ("min_recall", "min_precision", "false_rejects")
    }
    return run.config.updated(own | as_stored | ({"data.root": str(asked.data.root)} if asked.data.root else {}))


def _shared_test_images(runs: Sequence[PastRun], config: Config) -> Dataset:
    """The last run's data. Its test split keeps what no run was trained or tuned on, nor on a relative of."""
    card = runs[-1].card
    dataset = read_dataset(data_options(config, card.task, card.data), card.task, histories=[runs[-1].history])
    known = zip(*(run.history.splits_of(dataset.samples) for run in runs), strict=True)
    used = [one for one, splits in zip(dataset.samples, known, strict=True) if set().union(*splits) - {"test"}]
    # Relatives across a data set's own split are alike for all runs, and `evaluate` reports them.
    spent = {one.cluster for one in used if one.split == "test"}
    samples = [one for one in dataset.samples if one.split != "test" or one.cluster not in spent]
    if "test" not in (dataset := replace(dataset, samples=samples, excluded=())).splits:
        raise InputError(f"{dataset.root} has no test image that none of these runs was trained or tuned on.")
    refuse_other_classes(dataset, [run.card for run in runs], len(runs))
    return dataset


def _evaluations(runs: Sequence[PastRun], asked: Config) -> list["Evaluation"]:
    from cv_pipeline.build.candidates import candidate_for

    config = _here(runs[-1], asked)
    dataset, evaluations = _shared_test_images(runs, config), []
    classes = list(dict.fromkeys([*dataset.classes, *(name for run in runs for name in run.card.classes)]))
    for run in runs:
        candidate = candidate_for(predictor_for(_here(run, asked), "weights"), config, dataset, cache_dir_of(asked))
        pack = candidate.pack(dataset, "test")
        evaluations.append(candidate.evaluation(config, with_findings(dataset, [pack]), "test", pack, classes))
    return evaluations


def _compared(runs: Sequence[PastRun], asked: Config) -> "Group":
    from cv_pipeline.build.scoring import scorer_class
    from cv_pipeline.report.comparison import Entry, Group

    last = runs[-1]
    entries = [Entry(run.name, run.seconds, run.own_score, run.options | run.data) for run in runs]
    title = f"{last.card.task} on {last.config.data.root.name if last.config.data.root else 'the built-in data'}"
    if len(runs) == 1:
        return Group(entries, title, "No other run is for this task and these images.")
    try:
        first, *_ = evaluations = _evaluations(runs, asked)
    except InputError as error:
        return Group(
            entries, title, f"They cannot be scored on the same images, so these scores do not compare. {error}"
        )
    lower_is_better = scorer_class(last.config, last.card.task).lower_is_better
    for place, one in enumerate(evaluations):
        differences = one.minus(first, first.clusters) if place else {}
        entries[place] = entries[place]._replace(
            evaluation=one, differences=differences, lower_is_better=lower_is_better
        )
    images = counted(len(first.samples), "test image")
    return Group(entries, title, f"On the {images} that none was trained or tuned on, with the labels of {last.name}.")


def run(request: Request) -> Run:
    request = for_verb(request, "compare")
    config = request.config
    runs = find_runs(config.runs or (), cache_dir_of(config))
    with run_folder(config.run_dir, "compare") as folder, holding_cache(config):
        from cv_pipeline.report.comparison import write_comparison

        groups = []
        for alike in comparable_groups(runs):
            groups.append(_compared(alike, config))
            say(groups[-1].text())
        write_comparison(groups, folder)
    announce(folder, "comparison.csv", "report.html")
    return Run(folder)
