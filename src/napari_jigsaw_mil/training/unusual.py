"""How unlike the rest of its slide each tile is. No label and no other slide is used."""

import numpy as np
import torch
from torch import Tensor

_SKETCH_WIDTH = 256
_TILES_AT_ONCE = 4096


def unusualness(descriptors: np.ndarray) -> np.ndarray:
    """Return (N,): the logarithm of each tile's squared Mahalanobis distance over the median's.

    The directions in which the slide's usual tissue varies count for little, so a rare kind of
    tissue stands out. The ridge is the mean variance, which keeps noise from doing the same.
    """
    features = torch.from_numpy(descriptors).float()
    sample = features[:: len(features) // _TILES_AT_ONCE + 1]
    std, mean = torch.std_mean(sample, 0, correction=0)
    std = std.clamp_min(0.05 * std.mean() + 1e-12)
    projection = _projection(features.shape[1]) / std[:, None]
    parts = features.split(_TILES_AT_ONCE)
    sketch = torch.cat([(part - mean) @ projection for part in parts])
    covariance = sketch.T @ sketch / len(sketch)
    ridge = (covariance.diagonal().mean() + 1e-12) * torch.eye(len(covariance))
    squares = torch.linalg.vecdot(sketch @ torch.linalg.inv(covariance + ridge), sketch) + 1e-12
    return (squares / squares.median()).log().numpy()


def _projection(width: int) -> Tensor:
    """Return the same random channels for every slide, to bound the cost of wide features."""
    if width <= _SKETCH_WIDTH:
        return torch.eye(width)
    draws = np.random.default_rng(0).standard_normal((width, _SKETCH_WIDTH), np.float32)
    return torch.from_numpy(draws)
