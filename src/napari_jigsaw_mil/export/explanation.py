"""What the dock and the figure say of one tile's dependency, and the links that they draw."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from napari_jigsaw_mil.training.dependency import Dependency
    from napari_jigsaw_mil.training.model import Prediction

PARTNERS = 6
# Of the strongest effect. A link to a tile that adds less would draw the eye to next to nothing.
_WEAKEST_PARTNER = 0.2
# The ends of ColorBrewer's blue to red, which people with any colour vision can tell apart.
AGAINST, FOR = "#2166ac", "#b2182b"
PICKED = "#00e676"


@dataclass(frozen=True)
class Explanation:
    """One tile's score for one map, split into its own part and what other tiles add.

    Attributes
    ----------
    sentence
        The split in words.
    remark
        Why there is nothing worth drawing, if there is not. There are then no partners.
    partners, effects
        The other tiles that add or take most, strongest first, and how much.
    """

    tile: int
    sentence: str
    remark: str | None
    partners: np.ndarray
    effects: np.ndarray

    @classmethod
    def of(cls, prediction: "Prediction", dependency: "Dependency", column: int) -> "Explanation":
        remark = dependency.remark(column)
        partners = dependency.partners(column, 0 if remark else PARTNERS)
        sizes = np.abs(dependency.effects[partners, column])
        partners = partners[sizes >= _WEAKEST_PARTNER * sizes.max(initial=0)]
        neutral = prediction.task.neutral_score(prediction.base)
        return cls(
            tile=dependency.tile,
            sentence=describe_parts(*dependency.parts(column), neutral),
            remark=remark,
            partners=partners,
            effects=dependency.effects[partners, column],
        )

    @property
    def colours(self) -> list[str]:
        """Each partner's colour, by its sign."""
        return [FOR if effect > 0 else AGAINST for effect in self.effects]

    def links(self, coords: np.ndarray, size: float) -> list[tuple[np.ndarray, str]]:
        """Return (2, 2) level-0 lines to the partners that do not touch the tile, with colours.

        They run from edge to edge, so that they cover neither tile.
        """
        centre, links = coords[self.tile] + size / 2, []
        for partner, colour in zip(self.partners, self.colours, strict=True):
            step = coords[partner] - coords[self.tile]
            if (reach := np.abs(step).max()) > size:
                to_edge = step * size / 2 / reach
                links.append((centre + np.array([to_edge, step - to_edge]), colour))
        return links


def describe_parts(own: float, from_others: float, neutral: float = 0) -> str:
    """Say "+1.9: 0.7 its own, 1.2 from other tiles", in figures that add up as they are shown.

    Where the score of no evidence is not zero, the parts are counted from it.
    """
    largest = max(abs(own - neutral), abs(from_others)) or 1.0
    decimals = max(0, 1 - math.floor(math.log10(largest)))

    def figure(value: float, sign: str = "") -> str:
        return f"{value:{sign}z,.{decimals}f}".replace("-", "−")

    score, start = round(own + from_others, decimals), round(neutral, decimals)
    others = round(from_others, decimals)
    parts = f"{figure(score - start - others)} its own, {figure(others)} from other tiles"
    if not neutral:
        return f"{figure(score, '+')}: {parts}"
    return f"{figure(score)}, which is {figure(score - start, '+')} from {figure(start)}: {parts}"
