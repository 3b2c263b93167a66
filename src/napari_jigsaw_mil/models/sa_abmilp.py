"""SA-AbMILP: Rymarczyk, Borowa, Tabor and Zieliński, WACV 2021.

β_j = softmax_i kernel(W_k h_i, W_q h_j)
ĥ_j = h_j + γ Σ_i β_ji W_v h_i
a   = softmax(wᵀ tanh(V ĥ)),   logit = U Σ_j a_j ĥ_j + b
"""

from functools import partial

import torch
from torch import Tensor, nn

from napari_jigsaw_mil.models.base import Architecture, Dependencies, Network
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.kernels import make_kernel
from napari_jigsaw_mil.models.layers import AttentionPooling


class SaAbMilp(Network):
    """Self-attention between tiles, then attention pooling."""

    normalises = True

    def __init__(self, architecture: Architecture, kernel: str) -> None:
        super().__init__(architecture)
        width = architecture.width
        self.query = nn.Linear(width, width // 8, bias=False)
        self.key = nn.Linear(width, width // 8, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        # The mean of (q − k)² in one channel, with the starting weights.
        per_channel = 2 / 3 if self.embed.normalises else 1 / 8
        self.kernel = make_kernel(kernel, usual_squared_distance=width // 8 * per_channel)
        self.gamma = nn.Parameter(torch.zeros(()))
        self.pool = AttentionPooling(width)

    def forward(self, batch: Batch) -> Output:
        h = self.embed(batch)
        # ĥ is only ever multiplied by V and U. Applying them first narrows the N×N product.
        readout = torch.cat([self.pool.v.weight, self.classifier.weight])
        values = h @ (self.gamma * readout @ self.value.weight).T
        attend = partial(self.kernel, check=batch.check)
        mixed = h @ readout.T + batch.each(attend, self.query(h), self.key(h), values)
        hidden, evidence = mixed.split([self.pool.v.out_features, self.architecture.outputs], 1)
        return self.pooled(evidence, self.pool.from_hidden(hidden + self.pool.v.bias, batch), batch)

    def context_rate(self, placed: bool) -> float:
        return 0.1

    def dependencies(self, batch: Batch) -> Dependencies:
        h = self.embed(batch)
        q, k = self.kernel.prepare(self.query(h), self.key(h))

        def of(tile: int) -> tuple[Tensor, float]:
            beta = self.kernel.weights(q[tile : tile + 1], k)[0]
            own = h[tile] + self.gamma * self.value(beta[tile] * h[tile])
            others = (self.gamma * self.value(beta @ h - beta[tile] * h[tile])).norm()
            return beta, float(others / (own.norm() + others).clamp_min(1e-12))

        return of
