"""The training loop, the same for every model.

By default the schedule is fixed in advance, so that every training bag is learned from.
"""

import copy
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from napari_jigsaw_mil.devices import on_device
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.imports import shield_triton
from napari_jigsaw_mil.models.base import Architecture, Network, build_network, seeded
from napari_jigsaw_mil.models.batch import Batch, Cells
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.progress import Epoch, Progress
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.tasks.base import Task
from napari_jigsaw_mil.training.store import BagStore, pack

FINE_TUNING_RATE = 0.1
# The gradients of about this many pixel values fill 2 GB: 4,096 tiles of 32 px, or 83 of 224 px.
_MAX_PIXEL_VALUES = 3 * 2**22
_WATCHED_EPOCHS = 5


@dataclass(frozen=True)
class FoldData:
    """The bags of one (repeat, fold).

    ``held_out`` is only watched. ``stopping``, if there is any, decides when training ends.
    """

    store: BagStore
    task: Task
    targets: np.ndarray
    train: np.ndarray
    held_out: np.ndarray
    job: tuple[int, int] = (0, 0)
    seed: int = 0
    stopping: np.ndarray | None = None
    starting_encoder: dict[str, Tensor] | None = None


def fit(
    architecture: Architecture, data: FoldData, training: Training, progress: Progress
) -> tuple[Network, list[Epoch]]:
    """Train one network, and return it on the CPU. On one machine, the result repeats."""
    device, curve = data.store.device, []
    learner = on_device(device, _Learner, architecture, data, training, progress)
    name, (repeat, fold) = architecture.name, data.job
    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch in range(learner.epochs):
        loss = learner.run_epoch(epoch)
        watch = (learner.epochs - 1 - epoch) % math.ceil(learner.epochs / _WATCHED_EPOCHS) == 0
        held_out = learner.loss_on(data.held_out) if watch else None
        curve.append(Epoch(name, repeat, fold, epoch + 1, loss, held_out, learner.epochs))
        progress.show(curve[-1])
        if data.stopping is None:
            continue
        if (inner := learner.loss_on(data.stopping)) < best_loss:
            best_loss, best_epoch, best_state = inner, epoch, on_device(device, learner.copy_state)
        if epoch - best_epoch >= (training.patience or 0):
            break
    network = on_device(device, learner.network.cpu)
    if best_state:
        network.load_state_dict(best_state)
    with torch.no_grad():  # From here on, the network answers in the target's own unit.
        network.classifier.weight *= learner.objective.scale
        network.classifier.bias.mul_(learner.objective.scale).add_(learner.objective.offset)
    return network.eval(), curve


class _Learner:
    """A network in training. All that it learns, scales included, comes from ``data.train``."""

    def __init__(
        self, architecture: Architecture, data: FoldData, training: Training, progress: Progress
    ) -> None:
        self.data, self.training, self.progress = data, training, progress
        self.random = np.random.default_rng([data.seed, *data.job])
        self.device, self.torch_seed = data.store.device, int(self.random.integers(2**31))
        self.network = build_network(architecture, self.torch_seed).to(self.device)
        self.network.embed.adapt(*data.store.statistics(data.train))
        if data.starting_encoder:
            self.network.embed.get_submodule("backbone").load_state_dict(data.starting_encoder)
        self.objective = data.task.objective(data.targets, data.train)
        self.targets = torch.from_numpy(self.objective.targets).to(self.device)
        self.weights = torch.from_numpy(self.objective.weights).float().to(self.device)
        bags = len(data.train)
        self.steps = math.ceil(bags / training.bags_per_step_for(bags))
        self.epochs = training.epochs_for(bags)
        self.max_tiles = tiles_per_bag(architecture, training)
        self.augment = training.augmentations if architecture.encoder else ()
        shield_triton()
        self.optimiser = torch.optim.AdamW(
            self._parameter_groups(), weight_decay=training.weight_decay, fused=True
        )

    def _parameter_groups(self) -> list[dict[str, object]]:
        placed = self.data.store.summaries[self.data.train[0]].placed
        context = self.training.context_rate or self.network.context_rate(placed)
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            pace = 1.0 if name.startswith(("embed.", "pool.", "classifier.")) else context
            if self.data.starting_encoder and name.startswith("embed.backbone"):
                pace = FINE_TUNING_RATE
            groups.setdefault(pace, []).append(parameter)
        return [{"params": parameters, "pace": pace} for pace, parameters in groups.items()]

    def run_epoch(self, epoch: int) -> float:
        """Learn from every training bag once, and return the mean loss."""
        training, total = self.training, 0.0
        self.network.train()
        for step, bags in enumerate(np.array_split(self._order(), self.steps)):
            done = (epoch * self.steps + step + 0.5) / (self.epochs * self.steps)
            share = 1 if training.patience else _schedule(done)
            for group in self.optimiser.param_groups:
                group["lr"] = training.learning_rate * group["pace"] * share
            total += on_device(self.device, self._step, bags)
        if not math.isfinite(total):
            raise JigsawError("Training diverged. Lower --learning-rate.")
        return total / len(self.data.train)

    def _step(self, bags: np.ndarray) -> float:
        """Update the weights once, and return the sum of the bags' losses."""
        total = torch.zeros((), device=self.device)
        self.optimiser.zero_grad()
        for part in self.data.store.passes(bags, self.max_tiles):
            self.progress.check()
            batch = self._batch(part)
            supervision = Supervision(
                self.targets[part], self.weights[part], self.objective.criterion
            )
            self.torch_seed += 1
            with seeded(self.torch_seed, self.device), _repeatable_attention(self.device):
                loss = self.network.loss(batch, supervision, self.training)
            (loss * len(part) / len(bags)).backward()
            total += loss.detach() * len(part)
        self.optimiser.step()
        return float(total)

    def copy_state(self) -> dict[str, Tensor]:
        return {name: x.to("cpu", copy=True) for name, x in self.network.state_dict().items()}

    def _order(self) -> np.ndarray:
        """Shuffle the bags with the task's strata, such as classes, evenly interleaved.

        Large bags have nearly the same mean. Within a mixed step what they share cancels, and the
        gradient is left to what differs, such as a small lesion.
        """
        bags = self.random.permutation(self.data.train)
        strata = self.objective.strata[bags]
        places = np.zeros(len(bags))
        for members in (strata == stratum for stratum in np.unique(strata)):
            places[members] = (np.arange(members.sum()) + 0.5) / members.sum()
        return bags[places.argsort(kind="stable")]

    def loss_on(self, bags: np.ndarray) -> float:
        logits = evaluate(self.network, self.data.store, bags, self.progress)[0]

        def mean_loss() -> float:
            losses = self.objective.criterion(logits.to(self.device), self.targets[bags])
            return float((losses * self.weights[bags]).mean())

        return on_device(self.device, mean_loss)

    def _batch(self, bags: list[int]) -> Batch:
        batch = pack([self._varied(*self.data.store[bag]) for bag in bags])
        return replace(
            batch,
            random=self.random,
            dropout=self.training.feature_dropout,
            augment=self.augment,
            check=self.progress.check,
        )

    def _varied(self, features: Tensor, cells: Cells | None) -> tuple[Tensor, Cells | None]:
        """Sample a bag that is too large, and turn or mirror its grid, as a slide has no up."""
        share = self.random.uniform(0.75, 1) if "subset" in self.augment else 1
        if (count := min(math.ceil(share * len(features)), self.max_tiles)) < len(features):
            keep = np.sort(self.random.choice(len(features), count, replace=False))
            features, cells = features[keep], None if cells is None else cells[keep]
        if cells is not None:
            cells = _turned(cells, self.random)
        return features, cells


def _turned(cells: Cells, random: np.random.Generator) -> Cells:
    """Return (slide, row, column) in one of the grid's eight orientations."""
    transposed, flip_rows, flip_columns = random.integers(2, size=3)
    slides, rows, columns = cells.T
    if transposed:
        rows, columns = columns, rows
    return np.column_stack(
        [slides, -rows if flip_rows else rows, -columns if flip_columns else columns]
    )


def evaluate(
    network: Network, store: BagStore, bags: np.ndarray, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Return (n, C) logits of whole bags, and for each class the tile that contributes most."""
    if network.classifier.bias.device != store.device:
        network = on_device(store.device, copy.deepcopy(network).to, store.device)
    network.eval()

    @torch.no_grad()
    def score(group: list[int]) -> tuple[Tensor, Tensor]:
        progress.check()
        batch = replace(pack([store[bag] for bag in group]), check=progress.check)
        output = network(batch)
        tops = [part.argmax(0) for part in output.contributions.split(batch.sizes)]
        return output.logits.cpu(), torch.stack(tops).cpu()

    scored = [on_device(store.device, score, group) for group in store.passes(bags)]
    logits, tops = zip(*scored, strict=True)
    return torch.cat(logits), torch.cat(tops)


def _repeatable_attention(device: torch.device) -> AbstractContextManager[object]:
    """CUDA's fused attention adds up its gradients in no fixed order."""
    return sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()


def tiles_per_bag(architecture: Architecture, training: Training) -> int:
    """Return the most tiles of one bag that a training step takes."""
    if not architecture.encoder:
        return training.max_tiles
    return min(training.max_tiles, max(1, _MAX_PIXEL_VALUES // architecture.features))


def _schedule(done: float) -> float:
    """Warm up for a tenth of the run, then decay along a cosine."""
    return 10 * done if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2
