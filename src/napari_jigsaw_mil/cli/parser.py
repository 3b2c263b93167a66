"""The command's verbs and flags. Imports nothing heavy, so that help is instant."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.settings import VERBS, Options, flag, kind_of

_INPUT = "a slide, an image, a feature file, or a folder of them"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "jigsaw-mil",
        description="Train slide-level models on whole-slide images, and see what they see.",
        epilog="Exit status: 0, all handled; 1, some slides failed; 2, nothing could be done.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND")

    def verb(name: str, summary: str) -> argparse.ArgumentParser:
        return verbs.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )

    demo = verb("demo", "Train and predict on synthetic slides.")
    demo.add_argument(
        "--out", default="jigsaw-demo", metavar="DIR", help="where to write (default: %(default)s)"
    )
    demo.add_argument("--no-gui", action="store_true", default=False, help="do not open napari")

    view = verb("view", "Open a slide in napari.")
    view.add_argument("slide", type=Path, metavar="SLIDE")
    view.add_argument("--model", type=Path, default=None, help="analyse it with this model")

    extract = verb("extract", "Write each slide's features to a folder.")
    train = verb("train", "Cross-validate a model and save it.")
    compare = verb("compare", "Train several models on identical folds.")
    compare.add_argument(
        "--models", required=True, metavar="NAME,NAME,...", help="two or more names of --model"
    )
    predict = verb("predict", "Score slides with a model.")
    predict.add_argument("model", metavar="MODEL", help="a model file, or a run's folder")
    for name, command, out in (
        ("extract", extract, "DIR"),
        ("train", train, "RUN"),
        ("compare", compare, "DIR"),
        ("predict", predict, "CSV"),
    ):
        command.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT)
        command.add_argument("--out", required=True, metavar=out, help="where to write")
        for group in VERBS[name]:
            _add_options(command, group)

    verb("encoders", "List the encoders.")
    cache = verb("cache", "Show or clear the feature cache.")
    cache.add_argument(
        "--clear", action="store_true", default=False, help="delete the cached features"
    )
    for command in (cache, verb("doctor", "Check versions, device, readers and cache.")):
        command.add_argument(
            "--cache", type=Path, default=None, metavar="DIR", help="a cache other than the default"
        )
    return parser


def _add_options(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    group = parser.add_argument_group(options.__doc__)
    for entry in fields(options):
        kind, choices, text = kind_of(entry), entry.metadata["choices"], entry.metadata["help"]
        how: dict[str, Any] = {
            "type": kind,
            "metavar": {Path: "PATH", str: "NAME", int: "N", float: "X"}.get(kind),
        }
        if kind is bool:
            how = {"action": argparse.BooleanOptionalAction if entry.default else "store_true"}
        elif entry.default is not None:
            text += (
                f" One of: {', '.join(choices)}." * bool(choices) + f" Default: {entry.default}."
            )
        group.add_argument(flag(entry.name), help=text.replace("%", "%%"), **how)
