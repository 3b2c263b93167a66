"""An epoch of end-to-end training, beside a plain loop that augments tile by tile."""

import numpy as np
import torch
from skimage.color import hed2rgb, rgb2hed

import napari_jigsaw_mil as jm
from benchmarks.common import header, row, seconds
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.slides.synthetic import draw_slide
from napari_jigsaw_mil.tasks.classification import Classification
from napari_jigsaw_mil.training.fit import FoldData, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

BAGS, TILES = 48, 600


def plain_epoch(architecture: Architecture, bags: list[jm.Bag], edge: int) -> None:
    network, random = build_network(architecture), np.random.default_rng(0)
    optimiser = torch.optim.AdamW(network.parameters())
    for number, bag in enumerate(bags):
        tiles = []
        for tile in bag.features.reshape(-1, edge, edge, 3):
            turned = np.rot90(tile, random.integers(4))[:, :: random.choice([-1, 1])]
            stained = hed2rgb(rgb2hed(turned) * (*random.normal(1, 0.1, 2), 1))
            tiles.append(255 * stained + random.normal(0, 3, tile.shape))
        batch = Batch(
            torch.tensor(np.array(tiles), dtype=torch.float32).flatten(1), [len(tiles)], [None]
        )
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            network(batch).logits, torch.tensor([number % 2])
        ).backward()
        optimiser.step()


def measure(encoder: str, edge: int) -> None:
    image, random = draw_slide(0, lesion=True)[0], np.random.default_rng(0)
    bags = [
        jm.Bag(
            np.array(
                [
                    image[y : y + edge, x : x + edge].ravel()
                    for x, y in random.integers(600, 1600, (TILES, 2))
                ]
            )
        )
        for _ in range(BAGS)
    ]
    architecture = Architecture("sa-abmilp", 3 * edge**2, 2, encoder=encoder)
    store = BagStore(
        [lambda bag=bag: bag for bag in bags], [Summary.of(bag) for bag in bags], "cpu"
    )
    fold = FoldData(
        store, Classification(("a", "b")), np.arange(BAGS) % 2, np.arange(BAGS), np.arange(1)
    )
    training = Training(epochs=1, augment="rotate,flip,stain,noise")
    ours = seconds(lambda: fit(architecture, fold, training, jm.Progress()), 2)
    plain = seconds(lambda: plain_epoch(architecture, bags, edge), 2)
    row(encoder, f"{BAGS} × {TILES} of {edge} px", ours, plain, f"{plain / ours:.1f}×")


if __name__ == "__main__":
    header("Encoder | Bags × tiles | Epoch, s | Plain loop | Ratio")
    for case in (("lenet5", 28), ("sc-cnn", 32)):
        measure(*case)
