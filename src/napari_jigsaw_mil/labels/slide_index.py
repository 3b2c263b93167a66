"""Find the slide that a cell of a table names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from napari_jigsaw_mil.formats import strip_suffix
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.tables.table import normalise_text

_ABSOLUTE = re.compile(r"[\\/~]|\w+:[\\/]")


def split_path(cell: str) -> tuple[list[str], str]:
    """Return the folders and the file name in a cell, as they are compared."""
    *folders, name = normalise_text(cell).replace("\\", "/").rstrip("/").split("/")
    return [folder for folder in folders if folder.strip(".")], name


def is_absolute(cell: str) -> bool:
    """Tell whether a cell holds an absolute path of any system."""
    return bool(_ABSOLUTE.match(cell))


def folders_named(cells: Iterable[str]) -> set[str]:
    """Return every folder in a column."""
    return {f for cell in cells if "/" in cell or "\\" in cell for f in split_path(cell)[0]}


class SlideIndex:
    """Finds slides by name: with or without suffix and folders, in any letter case."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.stems = [normalise_text(source.stem) for source in sources]
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for number, stem in enumerate(self.stems):
            self._by_stem[stem].append(number)

    def knows(self, cell: str) -> bool:
        """Tell whether a name fits a slide, whatever its folders."""
        return bool(self.namesakes(cell))

    def namesakes(self, cell: str) -> list[int]:
        """Return the slides with a cell's file name, wherever they lie."""
        name = split_path(cell)[1]
        return self._by_stem.get(name) or self._by_stem.get(strip_suffix(name), [])

    def find(self, cell: str, in_table: Collection[str] = ()) -> tuple[int, list[int]]:
        """Return how specific a name is, and the slides that fit it best.

        ``in_table`` holds all the folders that the cell's column names.
        """
        if not (namesakes := self.namesakes(cell)):
            return 0, []
        folders, name = split_path(cell)
        if len(namesakes) == 1 and not folders:
            return 0, namesakes
        fits = {
            number: self._fit(folders, name if len(namesakes) > 1 else None, number)
            for number in namesakes
            if not self._lies_elsewhere(cell, number, in_table)
        }
        best = max(fits.values(), default=0)
        return best, [number for number, fit in fits.items() if fit == best]

    def beginnings(self, number: int) -> list[str]:
        """Return the starts of a slide's name that could be its patient, longest first."""
        stem = self.stems[number]
        return [stem[: gap.start()] for gap in re.finditer(r"[\s_.\-]|$", stem)][::-1]

    @cached_property
    def _parents(self) -> list[list[str]]:
        return [split_path(str(source.path))[0] for source in self.sources]

    @cached_property
    def _own_folders(self) -> set[str]:
        """The folders that hold some of the slides and not others."""
        shared = len(os.path.commonprefix(self._parents))  # noqa: RUF071
        return {folder for parents in self._parents for folder in parents[shared:]}

    def _fit(self, folders: list[str], name: str | None, number: int) -> int:
        """Score a path against a slide's. Each shared folder outweighs the right suffix."""
        has_suffix = name == normalise_text(self.sources[number].path.name)
        return 2 * self._shared_folders(folders, number) + has_suffix

    def _shared_folders(self, folders: list[str], number: int) -> int:
        """Count the folders, from the file upwards, that a path has in common with a slide's."""
        count = 0
        for given, actual in zip(reversed(folders), reversed(self._parents[number]), strict=False):
            if given != actual:
                break
            count += 1
        return count

    def _lies_elsewhere(self, cell: str, number: int, in_table: Collection[str]) -> bool:
        """Tell whether a cell means a namesake in another folder.

        Other folders alone do not show that: the table may have been written on another
        computer, or for the images from which these features were made.
        """
        source, folders, parents = self.sources[number], split_path(cell)[0], self._parents[number]
        depth = self._shared_folders(folders, number)
        if depth == min(len(folders), len(parents)):
            return False
        given, actual = folders[-1 - depth], parents[-1 - depth]
        if any(f in self._own_folders and f not in parents for f in folders[-1 - depth :]):
            return True
        if given in parents or actual in folders:  # One of the two has a level more.
            return False
        is_sorted = depth < len(source.folders) and bool(source.slide or self._own_folders)
        return actual in in_table or (is_sorted and not is_absolute(cell))
