"""Turn label text into classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from napari_jigsaw_mil.cohort.tables import fold
from napari_jigsaw_mil.errors import JigsawError

MAX_CLASSES = 100
_NEGATIVE = re.compile(
    r"^(non?\b|non|neg|normal|benign|healthy|control|false|wt$|wild|absent|low|mss$|n$|-$)"
)


def class_key(label: str) -> str:
    """Return a label as it is compared: ``Tumor`` is ``tumor``, and ``1.0`` is ``1``."""
    key = fold(label)
    if re.fullmatch(r"-?\d+[.,]\d+", key):
        return key.replace(",", ".").rstrip("0").rstrip(".")
    return key


def name_classes(labels: Iterable[str], positive: str | None = None) -> tuple[str, ...]:
    """Return the classes in their commonest spelling. Of two, the positive one comes last."""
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
    if len(keys) == 2:
        keys.sort(key=lambda key: not _NEGATIVE.match(key.replace("_", " ")))
    if positive is not None:
        if len(keys) != 2 or class_key(positive) not in keys:
            raise JigsawError(
                "--positive must name one of two classes. The classes are: "
                f"{', '.join(spellings.values())}."
            )
        keys.sort(key=lambda key: key == class_key(positive))
    return tuple(spellings[key] for key in keys)


def class_numbers(labels: Iterable[str], classes: Sequence[str]) -> list[int | None]:
    """Return each label's position among the classes, or None where it is not one of them."""
    positions = {class_key(name): number for number, name in enumerate(classes)}
    return [positions.get(class_key(label)) for label in labels]


def _is_number(key: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", key))
