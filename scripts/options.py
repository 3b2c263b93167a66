"""Write the tables of options at the end of docs/reference.md, from the settings."""

from dataclasses import fields
from pathlib import Path

from napari_jigsaw_mil.settings import VERBS, flag

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MARK = "<!-- The rest is written by scripts/options.py. -->\n"


def page() -> str:
    lines = [PAGE.read_text("utf-8").partition(MARK)[0] + MARK.rstrip()]
    for group in dict.fromkeys(group for groups in VERBS.values() for group in groups):
        verbs = ", ".join(f"`{verb}`" for verb, groups in VERBS.items() if group in groups)
        lines += [
            "",
            f"### {group.__doc__}",
            "",
            f"For {verbs}.",
            "",
            "| Option | Default | |",
            "|---|---|---|",
        ]
        for entry in fields(group):
            name, default = flag(entry.name), entry.default
            if isinstance(default, bool):
                name, default = (
                    (f"{name}`, `{flag(f'no_{entry.name}')}", "on") if default else (name, None)
                )
            choices = ", ".join(f"`{choice}`" for choice in entry.metadata["choices"])
            text = entry.metadata["help"].replace(
                "<slide>", "`<slide>`"
            ) + f" One of {choices}." * bool(choices)
            lines.append(f"| `{name}` | {'' if default is None else default} | {text} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
