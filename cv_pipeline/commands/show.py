"""The config as text, for `--help` and `--cfg`."""

from cv_pipeline.commands.compose import CONF, Composer, groups
from cv_pipeline.commands.settings import Settings


def options_text() -> str:
    """The YAML files themselves, since their comments say what each option does."""
    listing = "\n".join(f"  {group}: {', '.join(choices)}" for group, choices in groups().items())
    top = (CONF / "config.yaml").read_text(encoding="utf-8").partition("\n\n")[2]
    sections = [
        f"{name}:\n"
        + "".join(f"  {line}\n" for line in (CONF / name / file).read_text(encoding="utf-8").splitlines() if line)
        for name, file in (("data", "default.yaml"), ("model", "light.yaml"), ("trainer", "default.yaml"))
    ]
    return "\n".join(
        [f"config groups, as GROUP=CHOICE:\n{listing}\n\noptions, as KEY=VALUE or SECTION.KEY=VALUE:\n", top, *sections]
    )


def config_text(composer: Composer, section: str | None) -> str:
    """For the task that the options name, or else the one that the data's files suggest."""
    from cv_pipeline.commands.reading import chosen_task, data_options
    from cv_pipeline.data.reading import recognised_trees

    early = composer.before_task()
    task, root = chosen_task(early), early.path("data.root")
    if task is None and root is not None and root.is_dir() and early["data.crops"] is not True:
        task, _ = recognised_trees(data_options(early, None), None)
    settings = composer.for_task(task or "classification")
    return (Settings({section: settings[section]}) if section else settings).to_yaml().rstrip()
