"""The fast operations against their plain forms."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_jigsaw_mil.models.layers import dropout_mask
from napari_jigsaw_mil.models.operations import negative_manhattan, power

SIZES = st.integers(1, 70)


def matrices(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def close(fast, plain):
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)


@settings(max_examples=10, deadline=None)
@given(SIZES, SIZES, SIZES)
def test_manhattan_distances_and_their_gradients_equal_torchs(m, n, d):
    q, k, pull = matrices((m, d), (n, d), (m, n))
    fast, plain = negative_manhattan(q, k), -torch.cdist(q, k, p=1)
    close(fast, plain)
    close(*(torch.autograd.grad(result, (q, k), pull) for result in (fast, plain)))


@pytest.mark.parametrize("value", [0.2, 0.5, 1.7])
def test_the_power_and_its_gradients_equal_torchs(value):
    x, exponent = torch.logspace(-6, 3, 50).requires_grad_(), torch.tensor(value).requires_grad_()
    fast, plain = power(x, exponent), x**exponent
    close(fast, plain)
    close(*(torch.autograd.grad(result.sum(), (x, exponent)) for result in (fast, plain)))


@pytest.mark.parametrize("share", [0.1, 0.25, 0.9])
def test_dropout_hides_its_share_and_keeps_the_mean_with_a_mask_for_each_tile(share):
    mask = dropout_mask(torch.empty(1000, 512), share, np.random.default_rng(0))
    assert (mask == 0).float().mean().item() == pytest.approx(share, abs=0.004)
    assert mask.mean().item() == pytest.approx(1, abs=0.02)
    assert len(mask.unique(dim=0)) == 1000
