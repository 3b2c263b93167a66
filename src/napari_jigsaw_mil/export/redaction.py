"""Keep patient ids and the computer's folders out of a page that will be shared."""

import re
from collections.abc import Iterable
from pathlib import PurePath

_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_FOLDERS = re.compile(r"(?<![\w.:/…\]])(?:/|[A-Za-z]:[\\/]+|\\\\)(?:[^\\/\s'\"]+[\\/]+)+")
_BARCODE = re.compile(r"TCGA-\w\w-\w{4}", re.IGNORECASE)


def is_distinctive(patient_id: str) -> bool:
    """Tell an id from a short number or a letter, which names nobody and could be a count."""
    return len(patient_id) >= (5 if patient_id.isdigit() else 2)


class Redactor:
    """Replaces each patient's ids by a number, and drops the folders of absolute paths.

    Parameters
    ----------
    patients
        Each slide's ids of its patient. Patients are numbered in this order.
    folders
        Absolute folders to drop, which the general rule would miss where they hold a space.
    """

    def __init__(self, patients: Iterable[list[str]], folders: Iterable[PurePath]) -> None:
        self._numbers: dict[str, int] = {}
        count = 0
        for names in filter(None, patients):
            count += names[0].casefold() not in self._numbers
            number = self._numbers.get(names[0].casefold(), count)
            for name in names:
                self._numbers.setdefault(name.casefold(), number)
        self._longest = max((len(_TOKEN.findall(name)) for name in self._numbers), default=0)
        named = {str(folder) for folder in folders if folder.name}
        self._folders = sorted(named, key=len, reverse=True)

    def patient(self, name: str) -> str:
        """Return what stands for a patient."""
        return f"patient {self._numbers[name.casefold()]}"

    def __call__(self, value: object) -> str:
        text = str(value)
        for folder in self._folders:
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?=[\\/])", "…", text)
        tokens, start, pieces = _TOKEN.findall(_FOLDERS.sub("…/", text)), 0, []
        while start < len(tokens):
            length = self._id_length(tokens, start)
            piece = "".join(tokens[start : start + (length or 1)])
            pieces.append(f"[{self.patient(piece)}]" if length else piece)
            start += length or 1
        return _BARCODE.sub("[patient]", "".join(pieces))

    def _id_length(self, tokens: list[str], start: int) -> int:
        """Return the tokens of the longest id that begins here, or 0."""
        for length in range(min(self._longest, len(tokens) - start), 0, -1):
            name = "".join(tokens[start : start + length]).casefold()
            if name in self._numbers and is_distinctive(name):
                return length
        return 0
