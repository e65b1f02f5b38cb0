"""The jobs of a `--multirun`."""

from collections.abc import Iterator
from dataclasses import replace

from cv_pipeline import ranks
from cv_pipeline.commands.launching import join_other_ranks
from cv_pipeline.commands.overrides import key_of, literal, sweep
from cv_pipeline.commands.request import Request, claim_folder


def jobs(verb: str, request: Request) -> Iterator[tuple[str, Request]]:
    """A title and a request for each job. Job N runs in `run_dir/N`."""
    combinations = sweep(request.composer.overrides)
    if verb == "train":
        join_other_ranks()
    wanted = replace(request.composer, overrides=combinations[0]).before_task().path("run_dir")
    parent = ranks.from_first(lambda: claim_folder(wanted, f"{verb}-multirun"))
    for number, overrides in enumerate(combinations):
        varied = [one for one in overrides if not all(one in other for other in combinations)]
        placed = [*(one for one in overrides if key_of(one) != "run_dir"), f"run_dir={literal(parent / str(number))}"]
        job = replace(request, composer=replace(request.composer, overrides=placed), group=parent.name)
        yield f"Job {number} of 0–{len(combinations) - 1}: {' '.join(varied)}", job
