"""The built-in YAML files: where they are, and what they offer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parent.parent
CHECKOUT = None if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
"""The repository, unless this is an installed copy."""
CONF = (CHECKOUT or _PACKAGE) / "conf"


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= (
            flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) and value else {f"{prefix}{name}": value}
        )
    return flat


def groups() -> dict[str, list[str]]:
    return {
        folder.name: sorted(file.stem for file in folder.glob("*.yaml"))
        for folder in sorted(CONF.iterdir())
        if folder.is_dir()
    }


def keys_in_files() -> set[str]:
    keys: set[str] = set()
    for file in CONF.rglob("*.yaml"):
        text = file.read_text(encoding="utf-8")
        content = yaml.load(text, yaml.CSafeLoader) or {}
        is_global = file.parent == CONF or text.startswith("# @package _global_")
        content.pop("defaults", None)
        keys.update(flattened(content if is_global else {file.parent.name: content}))
    return keys


def options_text() -> str:
    """For `--help`: the files themselves, since their comments say what each option does."""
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
