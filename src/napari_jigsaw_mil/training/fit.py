"""The training loop, the same for every model.

The schedule is fixed in advance and nothing stops early, so held-out bags are only watched.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.imports import shield_triton
from napari_jigsaw_mil.models.base import Architecture, Cells, Network, build_network, task_loss
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.training.store import BagStore, pack

STEPS_PER_EPOCH = 16
MAX_BAGS_PER_STEP = 16
_WATCHED_EPOCHS = 10


@dataclass(frozen=True)
class Lesson:
    """The bags of one (repeat, fold): those to learn from, and those held out."""

    store: BagStore
    targets: np.ndarray
    train: np.ndarray
    held_out: np.ndarray
    job: tuple[int, int]
    seed: int


@dataclass(frozen=True)
class Epoch:
    """A point of the learning curves."""

    model: str
    repeat: int
    fold: int
    epoch: int
    loss: float
    held_out_loss: float | None


def fit(
    architecture: Architecture, lesson: Lesson, training: Training, progress: Progress
) -> tuple[Network, list[Epoch]]:
    """Train one network. The same lesson gives the same network on one machine."""
    store, random = lesson.store, np.random.default_rng([lesson.seed, *lesson.job])
    network = build_network(architecture, int(random.integers(2**31))).to(store.device)
    network.embed.adapt(*store.statistics(lesson.train))
    centre, spread = _target_scale(lesson, architecture)
    targets = torch.from_numpy(
        lesson.targets
        if architecture.outputs > 1
        else ((lesson.targets - centre) / spread).astype(np.float32)
    ).to(store.device)
    weights = _balancing_weights(lesson, architecture).to(store.device)
    steps = math.ceil(
        len(lesson.train) / np.clip(len(lesson.train) // STEPS_PER_EPOCH, 1, MAX_BAGS_PER_STEP)
    )
    shield_triton()
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=training.weight_decay, fused=True
    )
    curve = []
    for epoch in range(training.epochs):
        network.train()
        total = torch.zeros((), device=store.device)
        for step, bags in enumerate(np.array_split(random.permutation(lesson.train), steps)):
            optimiser.param_groups[0]["lr"] = training.learning_rate * _schedule(
                (epoch * steps + step + 0.5) / (training.epochs * steps)
            )
            optimiser.zero_grad()
            for group in store.passes(bags, training.max_tiles):
                progress.check()
                batch = pack(
                    [_augmented(*store[bag], training, random) for bag in group],
                    random,
                    training.feature_dropout,
                )
                loss = network.loss(batch, targets[group], weights[group], training.jigsaw_lambda)
                (loss * len(group) / len(bags)).backward()
                total += loss.detach() * len(group)
            optimiser.step()
        if not total.isfinite():
            raise JigsawError("Training diverged. Lower --learning-rate.")
        watched = None
        if (training.epochs - 1 - epoch) % math.ceil(training.epochs / _WATCHED_EPOCHS) == 0:
            logits = evaluate(network, store, lesson.held_out, progress)[0].to(store.device)
            watched = float(
                (task_loss(logits, targets[lesson.held_out]) * weights[lesson.held_out]).mean()
            )
        curve.append(
            Epoch(
                architecture.name, *lesson.job, epoch + 1, float(total) / len(lesson.train), watched
            )
        )
        progress.show(curve[-1])
    with torch.no_grad():  # From here on, a regression answers in the target's own unit.
        network.classifier.weight *= spread
        network.classifier.bias.mul_(spread).add_(centre)
    return network.eval(), curve


def evaluate(
    network: Network, store: BagStore, bags: np.ndarray, progress: Progress
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (n, C) logits of whole bags, and for each class the top tile and its contribution."""
    network.eval()
    logits, tops = [], []
    with torch.no_grad():
        for group in store.passes(bags):
            progress.check()
            batch = replace(pack([store[bag] for bag in group]), check=progress.check)
            output = network(batch)
            logits.append(output.logits)
            tops += [part.max(0) for part in output.contributions.split(batch.sizes)]
    values, tiles = (torch.stack(column).cpu() for column in zip(*tops, strict=True))
    return torch.cat(logits).cpu(), tiles, values


def _schedule(done: float) -> float:
    """Warm up for a tenth of the run, then decay along a cosine."""
    return 10 * done if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2


def _target_scale(lesson: Lesson, architecture: Architecture) -> tuple[float, float]:
    values = lesson.targets[lesson.train]
    return (
        (0.0, 1.0)
        if architecture.outputs > 1
        else (float(values.mean()), float(values.std()) or 1.0)
    )


def _balancing_weights(lesson: Lesson, architecture: Architecture) -> Tensor:
    """Give every class the same total weight."""
    if architecture.outputs == 1:
        return torch.ones(len(lesson.targets))
    counts = np.bincount(lesson.targets[lesson.train], minlength=architecture.outputs)
    return torch.from_numpy((counts.mean() / counts)[lesson.targets]).float()


def _augmented(
    features: Tensor, cells: Cells | None, training: Training, random: np.random.Generator
) -> tuple[Tensor, Cells | None]:
    """Sample a bag that is too large, and turn or mirror its grid: a slide has no up or left."""
    if len(features) > training.max_tiles:
        keep = np.sort(random.choice(len(features), training.max_tiles, replace=False))
        features, cells = features[keep], None if cells is None else cells[keep]
    if cells is not None:
        turn = random.integers(2, size=3)
        cells = cells[:, [0, 1 + turn[0], 2 - turn[0]]] * [1, *(1 - 2 * turn[1:])]
    return features, cells
