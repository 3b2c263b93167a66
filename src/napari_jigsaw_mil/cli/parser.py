"""The command's verbs and flags. Imports nothing heavy, so that help is instant."""

import argparse
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.options import flag, kind_of
from napari_jigsaw_mil.verbs import VERBS, options_of

_INPUT = "a slide, an image, a feature file, or a folder of them"
_METAVARS = {Path: "PATH", str: "NAME", int: "N", float: "X"}


class _Once(argparse.Action):
    """Refuse a second, different value, where argparse would drop the first."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, name: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest, self.default)
        if earlier not in (self.default, value):
            parser.error(f"{name} takes one value, but was given {earlier} and {value}. Keep one.")
        setattr(namespace, self.dest, value)


class _Joined(argparse.Action):
    """Add the names of a repeated option to its list."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, name: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, f"{earlier},{value}" if earlier else value)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "jigsaw-mil",
        description="Train slide-level models on whole-slide images, and see what they see.",
        epilog="Exit status: 0, all handled; 1, some slides failed; 2, nothing could be done.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND")

    def verb(name: str, summary: str) -> argparse.ArgumentParser:
        return verbs.add_parser(name, help=summary, description=summary)

    demo = verb("demo", "Train and predict on synthetic slides.")
    demo.add_argument(
        "--out",
        action=_Once,
        default="jigsaw-demo",
        metavar="DIR",
        help="where to write (default: %(default)s)",
    )
    demo.add_argument("--no-gui", action="store_true", help="do not open napari")

    view = verb("view", "Open a slide in napari.")
    view.add_argument("slide", type=Path, metavar="SLIDE")
    view.add_argument("--model", type=Path, action=_Once, help="analyse it with this model")

    _add_job(verb("extract", "Write each slide's features to a folder."), "extract", "DIR")
    _add_job(verb("train", "Cross-validate a model and save it."), "train", "RUN")

    compare = verb("compare", "Train several models on identical folds.")
    compare.add_argument(
        "--models",
        required=True,
        action=_Joined,
        metavar="NAME,NAME,...",
        help=f"two or more of: {', '.join(MODELS)}",
    )
    _add_job(compare, "compare", "DIR")

    predict = verb("predict", "Score slides with a model.")
    predict.add_argument("model", metavar="MODEL", help="a model file, or a run's folder")
    _add_job(predict, "predict", "CSV")

    verb("encoders", "List the encoders.")
    cache = verb("cache", "Show or clear the feature cache.")
    cache.add_argument("--clear", action="store_true", help="delete the cached features")
    for command in (cache, verb("doctor", "Check versions, device, readers and cache.")):
        command.add_argument(
            "--cache", type=Path, action=_Once, metavar="DIR", help="another cache folder"
        )
    return parser


def _add_job(parser: argparse.ArgumentParser, verb: str, out: str) -> None:
    first = {"predict": "MODEL ", "compare": "--models NAME,NAME,... "}.get(verb, "")
    parser.usage = f"%(prog)s {first}INPUT... --out {out} [options]"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT)
    trains = verb in {"train", "compare"}
    parser.add_argument(
        "--out", required=not trains, action="append", metavar=out, help="where to write"
    )
    if trains:
        parser.add_argument(
            "--check",
            action="store_true",
            help="list what would become of each file, and the time needed, without training",
        )
    taken = options_of(verb)
    for options in VERBS[verb]:
        group = parser.add_argument_group(options.__doc__, argument_default=argparse.SUPPRESS)
        for entry in fields(options):
            if entry.name in taken:
                group.add_argument(flag(entry.name), **_arguments(entry))


def _arguments(entry: Field[Any]) -> dict[str, Any]:
    kind, text = kind_of(entry), entry.metadata["help"].replace("%", "%%")
    if kind is bool:
        action = argparse.BooleanOptionalAction if entry.default else "store_true"
        return {"help": text, "action": action}
    if choices := entry.metadata["choices"]:
        text += f" One of: {', '.join(choices)}."
    if entry.default is not None:
        text += f" Default: {entry.default}."
    if entry.metadata["several"]:
        return {"help": text, "action": _Joined, "metavar": "NAME,..."}
    return {"help": text, "action": _Once, "type": kind, "metavar": _METAVARS[kind]}
