"""A trained model, and what it says about a bag."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from napari_jigsaw_mil.cohort.bag import Bag, Provenance
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.models.base import Architecture, Network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.training.calibration import Calibration
from napari_jigsaw_mil.training.novelty import Novelty


@dataclass(frozen=True)
class Prediction:
    """A bag's result. For regression ``classes`` is empty and C is 1.

    Attributes
    ----------
    label
        The predicted class, or the predicted number.
    outputs
        (C,) calibrated probabilities, or the number.
    uncertainty
        The standard deviation over the fold models of the predicted class's probability, or of the
        number.
    novelty
        Above 1, the bag is unlike the training data.
    attention
        (N,), summing to 1.
    scores, contributions
        (N, C), centred across classes. ``logits = base + contributions.sum(0)``.
    """

    classes: tuple[str, ...]
    label: str | float
    outputs: np.ndarray
    uncertainty: float
    novelty: float
    logits: np.ndarray = field(repr=False)
    base: np.ndarray = field(repr=False)
    attention: np.ndarray = field(repr=False)
    scores: np.ndarray = field(repr=False)
    contributions: np.ndarray = field(repr=False)

    @property
    def probabilities(self) -> dict[str, float]:
        """Each class's probability."""
        return dict(zip(self.classes, self.outputs.tolist(), strict=False))

    @property
    def columns(self) -> tuple[str, ...]:
        """Names for the C columns of scores and contributions."""
        return self.classes or ("value",)

    @property
    def focus(self) -> int:
        """The column that maps show first: the positive class of two, or else the predicted one."""
        if len(self.classes) > 2:
            return self.classes.index(str(self.label))
        return len(self.columns) - 1

    @property
    def unfamiliar(self) -> bool:
        """Whether the bag is unlike the training data."""
        return self.novelty > 1


@dataclass(frozen=True)
class Dependency:
    """Which tiles shaped one tile.

    Attributes
    ----------
    weights
        (N,), summing to 1, in the order of the bag's tiles.
    share
        From 0 to 1: how much of the tile's representation comes from other tiles.
    """

    tile: int
    weights: np.ndarray
    share: float


@dataclass(frozen=True)
class Model:
    """The ensemble of a run's folds, with all that prediction needs."""

    networks: tuple[Network, ...]
    classes: tuple[str, ...]
    calibration: Calibration
    novelty: Novelty
    provenance: Provenance
    target: str | None = None
    patient_bags: bool = False

    def __repr__(self) -> str:
        answers = ", ".join(self.classes) or "a number"
        return f"<Model {self.architecture.name} of {len(self.networks)} folds, for {answers}>"

    @property
    def architecture(self) -> Architecture:
        return self.networks[0].architecture

    @property
    def device(self) -> torch.device:
        return self.networks[0].classifier.bias.device

    def to(self, device: torch.device) -> "Model":
        """Return a copy on a device."""
        return replace(self, networks=tuple(copy.deepcopy(n).to(device) for n in self.networks))

    def predict(self, bag: Bag, progress: Progress | None = None) -> Prediction:
        """Score a bag with all of its tiles."""
        batch, outputs = self._batch(bag, progress), []
        with torch.no_grad():
            for network in self.networks:
                batch.check()
                outputs.append(network(batch))
        # Each fold's own contributions are averaged, which keeps their sum exact.
        attention, scores, contributions, base = (
            torch.stack([getattr(output, name) for output in outputs]).mean(0).cpu().numpy()
            for name in ("attention", "scores", "contributions", "base")
        )
        folds = torch.cat([output.logits for output in outputs]).cpu().numpy()
        if not np.isfinite(folds).all():
            raise JigsawError(
                "The model gives no finite result for these features. Check that they fit it."
            )
        raw, calibration = combine_folds(folds, self.networks[0].additive), self.calibration
        result = calibration.outputs(raw)
        choice = int(calibration.decide(result))
        return Prediction(
            self.classes,
            self.classes[choice] if self.classes else float(result[0]),
            result,
            float(calibration.outputs(folds)[:, choice].std()),
            self.novelty.ratio(bag.descriptors().mean(0, dtype=float)),
            calibration.logits(raw),
            calibration.logits(base),
            attention,
            calibration.logits(scores),
            calibration.slope * contributions,
        )

    def dependencies(self, bag: Bag) -> Callable[[int], Dependency] | None:
        """Return a function from a tile to its map, or None where tiles do not interact."""
        batch = self._batch(bag, None)
        with torch.no_grad():
            folds = [fold for network in self.networks if (fold := network.dependencies(batch))]

        @torch.no_grad()
        def of(tile: int) -> Dependency:
            weights, shares = zip(*(fold(tile) for fold in folds), strict=True)
            return Dependency(
                tile, torch.stack(weights).mean(0).cpu().numpy(), float(np.mean(shares))
            )

        return of if folds else None

    def _batch(self, bag: Bag, progress: Progress | None) -> Batch:
        features = torch.from_numpy(bag.features).to(self.device)
        return Batch(features, [len(bag)], [bag.cells], check=(progress or Progress()).check)


def combine_folds(logits: np.ndarray, additive: bool) -> np.ndarray:
    """Average (folds, ...) logits, or the shares of votes of which they are the logarithms."""
    return logits.mean(0, dtype=float) if additive else np.log(np.exp(logits, dtype=float).mean(0))
