"""A sweep's Optuna study, in `study.db`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cv_pipeline.console import say, table
from cv_pipeline.errors import RunError
from cv_pipeline.files import spreadsheet_text, write_csv
from cv_pipeline.launch.search_space import as_overrides

if TYPE_CHECKING:
    import optuna


def open_study(folder: Path, seed: int | None = None, *, minimise: bool = False) -> "optuna.Study":
    """The direction counts only when the study is new."""
    import optuna
    import sqlalchemy

    url = sqlalchemy.URL.create("sqlite", database=str(folder / "study.db")).render_as_string()
    return optuna.create_study(
        storage=optuna.storages.RDBStorage(url, {"connect_args": {"timeout": 60}}),
        study_name="sweep",
        direction="minimize" if minimise else "maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=6),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3),
        load_if_exists=True,
    )


def counted_trials(study: "optuna.Study") -> list["optuna.trial.FrozenTrial"]:
    """The trials that use up `sweep.trials`: all but those that a kill cut short, and those waiting to repeat them."""
    return [
        trial for trial in study.trials if trial.state.name != "WAITING" and not trial.user_attrs.get("interrupted")
    ]


def repeat_interrupted(study: "optuna.Study") -> None:
    import optuna

    for frozen in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        optuna.Trial(study, frozen._trial_id).set_user_attr("interrupted", True)
        study.tell(frozen.number, state=optuna.trial.TrialState.FAIL)
        study.enqueue_trial(frozen.params)


def write_ranking(study: "optuna.Study", folder: Path, space: Mapping[str, Any]) -> Path:
    """Print and write the table, and give the winner's folder."""
    order = ("COMPLETE", "PRUNED", "FAIL")
    sign = 1 if study.direction.name == "MINIMIZE" else -1
    trials = sorted(counted_trials(study), key=lambda trial: (order.index(trial.state.name), sign * (trial.value or 0)))
    rows = [["trial", "state", "val score", *space]]
    for trial in trials:
        values = [one.partition("=")[2] for one in as_overrides({option: trial.params[option] for option in space})]
        rows.append(
            [str(trial.number), trial.state.name.lower(), "" if trial.value is None else f"{trial.value:.4f}", *values]
        )
    write_csv(
        folder / "trials.csv",
        [[cell if cell[1:2].isdigit() else spreadsheet_text(cell) for cell in row] for row in rows],
    )
    say(f"\n{table(rows)}\n")
    if trials[0].state.name != "COMPLETE":
        raise RunError("No trial finished. The lines above say why.")
    return folder / str(trials[0].number)
