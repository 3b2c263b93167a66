"""Phrases that messages share."""

from collections.abc import Sequence


def listing(items: Sequence[object], most: int = 5) -> str:
    """Name the first few of many: fewer where their names are long."""
    names = [str(item) for item in items[:most]]
    while len(names) > 2 and len("".join(names)) > 100:
        names.pop()
    rest = f" and {len(items) - len(names)} more" if len(items) > len(names) else ""
    return ", ".join(names) + rest
