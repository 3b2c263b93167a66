"""Where each image of a file lies on its slide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scene:
    """One scanned area. A slide lays its scenes side by side, in square pixels of one size.

    Attributes
    ----------
    x, y, width, height
        Its box on the slide, in level-0 pixels.
    stretch_x, stretch_y
        The slide's pixels for each of the scene's own.
    """

    name: str
    x: int
    y: int
    width: int
    height: int
    stretch_x: float = 1.0
    stretch_y: float = 1.0

    @property
    def has_square_pixels(self) -> bool:
        return self.stretch_x == self.stretch_y

    @property
    def own_size(self) -> tuple[int, int]:
        """(width, height) in the scene's own pixels."""
        return round(self.width / self.stretch_x), round(self.height / self.stretch_y)

    def from_slide(self, points: np.ndarray) -> np.ndarray:
        """Turn (N, 2) level-0 (x, y) of the slide into the scene's own pixels."""
        return (points - (self.x, self.y)) / (self.stretch_x, self.stretch_y)

    def to_slide(self, points: np.ndarray) -> np.ndarray:
        """Undo `from_slide`."""
        return points * (self.stretch_x, self.stretch_y) + (self.x, self.y)


def scene_index(scenes: Sequence[Scene], points: np.ndarray) -> np.ndarray:
    """Return, for each of (N, 2) level-0 points, the scene that holds it or is nearest."""
    index, nearest = np.zeros(len(points), np.int64), np.full(len(points), np.inf)
    for number, scene in enumerate(scenes):
        inside = points.clip((scene.x, scene.y), (scene.x + scene.width, scene.y + scene.height))
        distance = np.abs(points - inside).max(1)
        index[distance < nearest] = number
        nearest = np.minimum(nearest, distance)
    return index
