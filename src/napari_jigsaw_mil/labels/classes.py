"""Turn label text into classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from napari_jigsaw_mil.errors import AmbiguousError, JigsawError
from napari_jigsaw_mil.labels.polarity import rank_pair
from napari_jigsaw_mil.tables.table import normalise_text

MAX_CLASSES = 100


def class_key(label: str) -> str:
    """Return a label as it is compared: ``Tumor`` is ``tumor``, and ``1.0`` is ``1``."""
    key = normalise_text(label)
    if re.fullmatch(r"-?\d+[.,]\d+", key):
        return key.replace(",", ".").rstrip("0").rstrip(".")
    return key


def name_classes(
    labels: Iterable[str], positive: str | None = None, *, must_be_sure: bool = False
) -> tuple[str, ...]:
    """Return the classes in their commonest spelling. Of two, the positive one comes last.

    With ``must_be_sure``, it is asked for unless it is given or the names settle it.
    """
    spellings: dict[str, str] = {}
    for label, _ in Counter(" ".join(label.split()) for label in labels).most_common():
        key = class_key(label)
        spellings.setdefault(key, key if _is_number(key) else label)
    keys = sorted(
        spellings, key=lambda key: (0, float(key), key) if _is_number(key) else (1, 0, key)
    )
    if len(keys) > MAX_CLASSES or (len(keys) > 20 and all(map(_is_number, keys))):
        raise JigsawError(
            f"The labels have {len(keys)} different values. For a number use --task regression; "
            "otherwise check --target."
        )
    classes = tuple(spellings[key] for key in keys)
    if positive is not None:
        return _with_positive(classes, positive)
    if len(classes) != 2:
        return classes
    is_reversed, is_sure = rank_pair(*classes)
    if must_be_sure and not is_sure:
        raise AmbiguousError(
            f"Is {classes[0]!r} or {classes[1]!r} the class to detect? --sensitivity needs to "
            "know: give --positive.",
            "positive",
            classes,
        )
    return classes[::-1] if is_reversed else classes


def names_settle_positive(classes: Sequence[str]) -> bool:
    """Tell whether there are two classes, with names that say which is the positive one."""
    return len(classes) == 2 and rank_pair(*classes)[1]


def _with_positive(classes: tuple[str, ...], positive: str) -> tuple[str, ...]:
    message = f"--positive must name one of two classes. The classes are: {', '.join(classes)}."
    if len(classes) != 2:
        raise JigsawError(message)
    if class_key(positive) not in map(class_key, classes):
        raise AmbiguousError(message, "positive", classes)
    return classes[::-1] if class_key(positive) == class_key(classes[0]) else classes


def class_numbers(labels: Iterable[str], classes: Sequence[str]) -> list[int | None]:
    """Return each label's position among the classes, or None where it is not one of them."""
    positions = {class_key(name): number for number, name in enumerate(classes)}
    return [positions.get(class_key(label)) for label in labels]


def _is_number(key: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", key))
