"""Write the tables of options at the end of docs/reference.md, from the settings."""

from collections.abc import Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.options import flag
from napari_jigsaw_mil.verbs import VERBS, options_of

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MARK = "<!-- The rest is written by scripts/options.py. -->\n"


def page() -> str:
    lines = [PAGE.read_text("utf-8").partition(MARK)[0] + MARK.rstrip()]
    for group in dict.fromkeys(group for groups in VERBS.values() for group in groups):
        verbs = [verb for verb, groups in VERBS.items() if group in groups]
        lines += ["", f"### {group.__doc__}", "", f"For {listed(verbs)}.", ""]
        lines += ["| Option | Default | |", "|---|---|---|"]
        lines += [table_row(entry, verbs) for entry in fields(group)]
    return "\n".join(lines) + "\n"


def table_row(entry: Field[Any], verbs: list[str]) -> str:
    names, default = [flag(entry.name)], entry.default
    if default is True:
        names, default = [*names, flag(f"no_{entry.name}")], "on"
    elif default is None or default is False:
        default = ""
    text = entry.metadata["help"].replace("<slide>", "`<slide>`")
    if choices := entry.metadata["choices"]:
        text += f" One of {listed(choices)}."
    if others := [verb for verb in verbs if entry.name not in options_of(verb)]:
        text += f" Not for {listed(others)}."
    return f"| {listed(names)} | {default} | {text} |"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
