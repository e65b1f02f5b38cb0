"""`cv-pipeline VERB [Hydra overrides]`: a verb and options in, an exit status out."""

import argparse
import importlib
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from cv_pipeline import ranks
from cv_pipeline.commands import VERBS
from cv_pipeline.console import printable, say
from cv_pipeline.errors import InputError, RunError, Terminated, explained
from cv_pipeline.process import quiet_libraries, set_up_process

if TYPE_CHECKING:
    from cv_pipeline.config.request import Request


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See cv-pipeline --help.")


def _parser() -> _Parser:
    verbs = "\n".join(f"  {verb:10}{purpose}" for verb, purpose in VERBS.items())
    parser = _Parser(
        prog="cv-pipeline",
        usage="cv-pipeline VERB [KEY=VALUE ...]",
        description=f"For example: cv-pipeline train data.root=photos budget=300\n\nverbs:\n{verbs}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    parser.add_argument("verb", nargs="?", choices=VERBS, metavar="VERB", help=argparse.SUPPRESS)
    parser.add_argument("overrides", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("-h", "--help", action="store_true", help="show this, with the config groups and all options")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run a job for each combination of KEY=A,B values"
    )
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the composed config instead of running")
    parser.add_argument("-p", "--package", help="with --cfg: only this section")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: interpolations are always resolved")
    parser.add_argument(
        "-cd",
        "--config-dir",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder with config groups of your own",
    )
    parser.add_argument(
        "-cp", "--config-path", type=Path, metavar="DIR", help="a folder with a whole config, such as a run's"
    )
    parser.add_argument("-cn", "--config-name", default="config", metavar="NAME", help="the config file's name")
    return parser


def _status_of(work: Callable[[], int]) -> int:
    try:
        with explained():
            return work()
    except (InputError, RunError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except (KeyboardInterrupt, Terminated) as stop:
        print("Interrupted.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    except Exception:
        traceback.print_exc()
        return 1


def _run_verb(verb: str, request: "Request") -> int:
    importlib.import_module(f"cv_pipeline.commands.{verb}").run(request)
    return 0


def _run_jobs(verb: str, request: "Request") -> int:
    """One failed job does not stop the others."""
    from cv_pipeline.launch.multirun import jobs

    statuses = []
    for title, job in jobs(verb, request):
        say(f"\n{title}")
        statuses.append(_status_of(partial(_run_verb, verb, replace(job, started=time.monotonic()))))
        # Ranks that a launcher started cannot go on together once one of them has failed alone.
        if statuses[-1] > 128 or (statuses[-1] == 1 and ranks.count() > 1):
            break
    if failed := [str(number) for number, status in enumerate(statuses) if status]:
        print(f"These jobs did not finish: {', '.join(failed)}", file=sys.stderr)
    return max(statuses)


def _config_text(request: "Request", section: str | None) -> str:
    """For the task that the options name, or else the one that the data's files suggest."""
    from cv_pipeline.build.dataset import data_options
    from cv_pipeline.config.composition import to_yaml
    from cv_pipeline.data.formats.layout import recognised_trees

    task, data = request.config.task, request.config.data
    if task is None and data.root and data.root.is_dir() and data.crops is not True:
        task, _ = recognised_trees(data_options(request.config, None), None)
    values = request.for_task(task or "classification").config.to_values()
    try:
        return to_yaml({section: reduce(getitem, section.split("."), values)} if section else values).rstrip()
    except (KeyError, TypeError):
        raise InputError(f"There is no section {section}. --cfg job lists them.") from None


def _dispatch(arguments: Sequence[str], started: float) -> int:
    parser = _parser()
    flags = parser.parse_intermixed_args(arguments)
    from cv_pipeline.config.conf_folder import options_text
    from cv_pipeline.config.overrides import is_override, literal, with_text_quoted
    from cv_pipeline.config.request import Request

    if flags.help or not flags.verb:
        say(f"{parser.format_help()}\n{options_text()}")
        return 0 if flags.help else 2
    runs = [one for one in flags.overrides if flags.verb == "compare" and not is_override(one)]
    overrides = [with_text_quoted(one, sweeping=flags.multirun) for one in flags.overrides if one not in runs]
    overrides += [f"runs={literal(runs)}"] * bool(runs)
    request = Request(
        overrides, flags.config_dir, flags.config_name, flags.config_path, started=started, owns_process=True
    )
    if flags.cfg:
        say(_config_text(request, flags.package))
        return 0
    return (_run_jobs if flags.multirun else _run_verb)(flags.verb, request)


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    set_up_process()
    with quiet_libraries():
        return _status_of(lambda: _dispatch(sys.argv[1:] if arguments is None else arguments, started))
