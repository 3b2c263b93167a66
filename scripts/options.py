"""Write what derives from the settings: the tables in docs/reference.md, and keywords.py."""

from collections.abc import Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, get_args

from napari_jigsaw_mil.options import flag, kind_of
from napari_jigsaw_mil.verbs import VERBS, options_of

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MARK = "<!-- The rest is written by scripts/options.py. -->\n"
KEYWORDS = Path(__file__).parents[1] / "src" / "napari_jigsaw_mil" / "keywords.py"
KEYWORDS_HEADER = '''"""The keywords of each verb, for editors and type checkers.

Written by scripts/options.py from `settings`, where the defaults, ranges and help are.
"""

from collections.abc import Sequence
from typing import TypedDict

from napari_jigsaw_mil.files import StrPath
'''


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


def keywords_module() -> str:
    """Return a TypedDict for each verb. Options that the same verbs take share a base."""
    bases = annotations_by_verbs()
    blocks = [
        f"class {base_name(verbs)}(TypedDict, total=False):\n" + "".join(lines)
        for verbs, lines in bases.items()
    ]
    for verb in VERBS:
        parents = "".join(f"    {base_name(verbs)},\n" for verbs in bases if verb in verbs)
        docstring = f'    """The options of `{verb}`."""\n'
        blocks.append(f"class {verb.title()}Options(\n{parents}):\n{docstring}")
    return "\n\n".join([KEYWORDS_HEADER, *blocks])


def annotations_by_verbs() -> dict[tuple[str, ...], list[str]]:
    entries = {name: entry for verb in VERBS for name, entry in options_of(verb).items()}
    lines: dict[tuple[str, ...], list[str]] = {}
    for name, entry in entries.items():
        verbs = tuple(verb for verb in VERBS if name in options_of(verb))
        lines.setdefault(verbs, []).append(f"    {name}: {annotation(entry)}\n")
    return lines


def base_name(verbs: tuple[str, ...]) -> str:
    return "_ForAll" if len(verbs) == len(VERBS) else "_For" + "".join(map(str.title, verbs))


def annotation(entry: Field[Any]) -> str:
    """Return the types that a caller may give, which are more than the option holds."""
    kind = kind_of(entry)
    accepted = ["StrPath" if kind is Path else kind.__name__]
    if entry.metadata["several"]:
        accepted.append("Sequence[str | int]")
    if entry.name == "positive":  # Classes are often 0 and 1.
        accepted.append("int")
    if type(None) in get_args(entry.type):
        accepted.append("None")
    return " | ".join(accepted)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    KEYWORDS.write_text(keywords_module(), "utf-8")
