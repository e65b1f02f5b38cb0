"""The jobs of a `--multirun`."""

from collections.abc import Iterator
from dataclasses import replace

from cv_pipeline import ranks
from cv_pipeline.config.composition import combinations
from cv_pipeline.config.overrides import key_of, literal
from cv_pipeline.config.request import Request
from cv_pipeline.launch.distributed import join_other_ranks
from cv_pipeline.launch.run_folder import claim_folder


def jobs(verb: str, request: Request) -> Iterator[tuple[str, Request]]:
    """A title and a request for each job. Job N runs in `run_dir/N`."""
    every = combinations(request.overrides)
    if verb == "train":
        join_other_ranks()
    # A value that one job refuses must not stop the others, so only what all share is read here.
    shared = [one for one in every[0] if key_of(one) == "run_dir" or all(one in other for other in every)]
    wanted = replace(request, overrides=shared).config.run_dir
    parent = ranks.from_first(lambda: claim_folder(wanted, f"{verb}-multirun"))
    for number, overrides in enumerate(every):
        job = replace(request, overrides=overrides, group=parent.name)
        title = f"Job {number} of 0–{len(every) - 1}: {' '.join(one for one in overrides if one not in shared)}"
        yield title, job.with_overrides(f"run_dir={literal(parent / str(number))}")
