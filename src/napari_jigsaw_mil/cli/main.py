"""The entry point of ``jigsaw-mil``."""

import io
import os
import sys
from collections.abc import Sequence

from napari_jigsaw_mil.cli.parser import build_parser
from napari_jigsaw_mil.errors import Cancelled, JigsawError, explain, is_out_of_memory
from napari_jigsaw_mil.threads import share_cores


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has no λ or Δ.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options = vars(parser.parse_args(arguments))
    verb, version = options.pop("verb"), options.pop("version")
    if version:
        from importlib import metadata

        sys.stdout.write(f"{metadata.version('napari-jigsaw-mil')}\n")
        return 0
    if verb is None:
        parser.print_help()
        return 2
    from napari_jigsaw_mil.cli import commands

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    share_cores()
    if isinstance(places := options.get("out"), list):
        # A recorded command is repeated by adding another --out to it.
        options["out"] = places[-1]
        if len(set(places)) > 1:
            commands.say(f"--out was given more than once: {places[-1]} is used.", error=True)
    try:
        return getattr(commands, verb)(**options)
    except (KeyboardInterrupt, Cancelled):
        commands.say("Stopped. Run the same command to go on from here.", error=True)
        return 130
    except (JigsawError, OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not is_out_of_memory(error):
            raise
        commands.say(f"Error: {explain(error)}", error=True)
        return 2
