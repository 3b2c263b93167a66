"""SA-AbMILP at the paper's width, beside the dense equations with the same weights."""

import sys

import torch
from torch import Tensor

from benchmarks.common import header, row, seconds
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.models.base import Architecture, Network, build_network
from napari_jigsaw_mil.models.batch import Batch


def dense(network: Network, batch: Batch) -> Tensor:
    h = network.embed(batch)
    q, k, alpha = network.query(h), network.key(h), network.kernel.alpha
    name = MODELS[network.architecture.name].options["kernel"]
    scores = {
        "dot": lambda: q @ k.T,
        "rbf": lambda: torch.exp(-alpha * torch.cdist(q, k) ** 2),
        "inverse-quadratic": lambda: 1 / (alpha * torch.cdist(q, k) ** 2 + 1),
        "laplace": lambda: -torch.cdist(q, k, p=1),
        "module": lambda: (
            torch.cdist(q, k) ** alpha
            - q.norm(dim=1, keepdim=True) ** alpha
            - k.norm(dim=1) ** alpha
        ),
    }[name]()
    h = h + network.gamma * scores.softmax(1) @ network.value(h)
    logits = network.classifier(network.pool(h, batch) @ h)
    return logits - logits.mean()


def measure(name: str, device: str, tiles: int = 8000) -> None:
    network = build_network(Architecture(name, 512, 2, 512)).to(device)
    network.gamma.data += 0.5
    batch = Batch(torch.randn(tiles, 512, device=device), [tiles], [None])
    ways = (lambda: network(batch).logits[0], lambda: dense(network, batch))

    def step(way: object) -> None:
        way()[0].backward()
        network.gamma.grad.item()  # Waits for a GPU.

    with torch.no_grad():
        gap = float((ways[0]() - ways[1]()).abs().max())
        predict = [seconds(lambda way=way: way().tolist(), 2) for way in ways]
    train = [seconds(lambda way=way: step(way), 2) for way in ways]
    row(
        name,
        *predict,
        f"{predict[1] / predict[0]:.1f}×",
        *train,
        f"{train[1] / train[0]:.1f}×",
        gap,
    )


def main(device: str) -> None:
    header(
        "Model | Predict, s | Dense | Ratio | Training step, s | Dense | Ratio | Logits differ by"
    )
    for name in MODELS:
        if name.startswith("sa-abmilp"):
            measure(name, device)


if __name__ == "__main__":
    main(*sys.argv[1:] or ["cpu"])
