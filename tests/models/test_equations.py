"""Each network against its equations, written plainly and densely."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import supervision
from torch.nn.functional import conv2d, cross_entropy, gelu

from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.models import blockwise_attention, kernels, losses, operations
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.settings import Training

OURS = [name for name, entry in MODELS.items() if not entry.compare_only]
SELF_ATTENTION = [name for name in OURS if name.startswith("sa-")]
JIGSAW = ["jigsaw-sa", "jigsaw-cnn", "jigsaw-transformer"]
POOLING = ["abmilp", "instance-max", "instance-mean", "embedding-max", "embedding-mean"]
WITH_EQUATIONS = [*SELF_ATTENTION, *JIGSAW, *POOLING]
close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Make bags of a hundred tiles take the paths of large ones."""
    monkeypatch.setitem(blockwise_attention._BLOCK_VALUES, "cpu", 1)
    monkeypatch.setattr(blockwise_attention, "_MIN_QUERIES", 24)


def network(name, outputs=3, width=16, **options):
    """In double precision, with no weight left at its starting value."""
    net = (
        build_network(Architecture(name, 6, outputs, width, centred=outputs > 1, **options))
        .double()
        .eval()
    )
    generator = torch.Generator().manual_seed(1)
    for tensor in (*net.parameters(), net.embed.mean):
        tensor.data += 0.2 * torch.randn(tensor.shape, generator=generator)
    net.embed.std += 0.5
    return net


def bag(size=100, seed=0):
    """Tiles scattered over a 13 × 11 grid, in no order."""
    random = np.random.default_rng(seed)
    cells = np.column_stack([np.zeros(size, int), *np.divmod(random.permutation(143)[:size], 11)])
    return Batch(torch.tensor(random.normal(size=(size, 6))), [size], [cells])


def embed(net, x):
    h = net.embed.project((x - net.embed.mean) / net.embed.std).relu()
    if net.architecture.name == "jigsaw-sa":
        return 0.6 * h / (0.36 + h.square().mean(1, keepdim=True)).sqrt()
    return norm(h) if "abmilp" in net.architecture.name else h


def attention(net, z):
    return (torch.tanh(z @ net.pool.v.weight.T + net.pool.v.bias) @ net.pool.w.weight[0]).softmax(0)


def centre(values):
    return values - values.mean(-1, keepdim=True)


def norm(h):
    return centre(h) / (h.var(1, keepdim=True, correction=0) + 1e-5).sqrt()


def beta(net, h):
    q, k = net.attend.query(h)[:, None], net.attend.key(h)[None]
    alpha = net.attend.kernel.alpha

    def length(v):
        return (v.square().sum(-1) + kernels.EPSILON).sqrt()

    return {
        "dot": (q * k).sum(-1),
        "rbf": torch.exp(-alpha * (q - k).square().sum(-1)),
        "inverse-quadratic": 1 / (alpha * (q - k).square().sum(-1) + 1),
        "laplace": -(q - k).abs().sum(-1),
        "module": length(q - k) ** alpha - length(q) ** alpha - length(k) ** alpha,
    }[MODELS[net.architecture.name].options.get("kernel", "dot")].softmax(1)


def attended(net, h):
    """Return ĥ, where the network has SA-AbMILP's self-attention."""
    if not hasattr(net, "attend"):
        return h
    return h + net.attend.gamma * beta(net, h) @ net.attend.value(h)


def depthwise(h, kernel, places):
    image = h.new_zeros(20, 20, h.shape[1]).index_put(places, h).permute(2, 0, 1)
    weight = kernel.permute(2, 0, 1)[:, None]
    return conv2d(image, weight, padding="same", groups=h.shape[1]).permute(1, 2, 0)[places]


def landmark_attention(layer, h):
    """Return the layer's output and its dense (heads, N, N) attention."""
    q, k, v = layer.qkv(norm(h)).view(len(h), 3, 4, -1).permute(1, 2, 0, 3)
    marks = layer.landmarks[0] / q.shape[-1] ** 0.5
    dense = (q @ marks.mT).softmax(-1) @ (marks @ k.mT).softmax(-1)
    return h + layer.out(torch.cat(list(dense @ v), 1)), dense


def jigsaw(net, x, cells):
    """Return f(X) and, for the Transformer, its last attention."""
    h, places = embed(net, x), tuple(torch.tensor(cells[:, 1:].T))
    if net.architecture.name != "jigsaw-transformer":
        for block in net.blocks:
            h = h + block.pointwise(gelu(depthwise(norm(h), block.kernel, places) + block.bias))
        return norm(h), None
    h = landmark_attention(net.first, h)[0]
    h = h + sum(depthwise(h, kernel, places) for kernel in net.ppeg.kernels) + net.ppeg.bias
    h, dense = landmark_attention(net.second, h)
    return norm(h), dense


def plain_logits(net, batch):
    name, h = net.architecture.name, embed(net, batch.features)
    h = attended(net, jigsaw(net, batch.features, batch.cells[0])[0] if name in JIGSAW else h)
    plain = {
        "instance-max": lambda: net.classifier(h).amax(0),
        "instance-mean": lambda: net.classifier(h).mean(0),
        "embedding-max": lambda: net.classifier(h.amax(0)),
        "embedding-mean": lambda: net.classifier(h.mean(0)),
    }
    return centre(plain.get(name, lambda: net.classifier(attention(net, h) @ h))())


@pytest.mark.parametrize("name", WITH_EQUATIONS)
def test_logits_and_gradients_equal_the_equations(name):
    net, batch = network(name), bag()
    fast, plain = net(batch).logits[0], plain_logits(net, batch)
    close(fast, plain)
    for a, b in zip(
        *(torch.autograd.grad(y[0], list(net.parameters())) for y in (fast, plain)), strict=True
    ):
        close(a, b)


def test_a_vote_is_the_share_of_the_tiles():
    net, batch = network("instance-vote"), bag()
    votes = net.classifier(embed(net, batch.features)).argmax(1)
    close(net(batch).logits[0].softmax(0), votes.bincount(minlength=3).double() / 100)


def test_with_two_classes_the_most_positive_tile_decides():
    net, batch = network("instance-max", 2), bag()
    close(
        net(batch).logits[0].softmax(0)[1],
        net.classifier(embed(net, batch.features)).softmax(1)[:, 1].max(),
    )


@pytest.mark.parametrize("name", [name for name in OURS if name != "instance-vote"])
@settings(max_examples=6)
@given(size=st.integers(1, 140), outputs=st.integers(1, 4))
def test_contributions_add_up_to_the_logits(name, size, outputs):
    output = network(name, outputs)(bag(size))
    close(output.contributions.sum(0) + output.base, output.logits[0])
    assert output.attention.sum().item() == pytest.approx(1)
    assert output.attention.min() >= 0
    if outputs > 1:
        assert output.scores.sum(1).abs().max() < 1e-9


@pytest.mark.parametrize("name", OURS)
def test_bags_in_one_batch_do_not_touch(name):
    net, bags = network(name), [bag(size, size) for size in (1, 90, 7)]
    joined = Batch(torch.cat([b.features for b in bags]), [1, 90, 7], [b.cells[0] for b in bags])
    close(net(joined).logits, torch.cat([net(b).logits for b in bags]))


@pytest.mark.parametrize("name", OURS)
def test_duplicate_tiles_give_finite_gradients(name):
    net = network(name).float().train()
    if name in SELF_ATTENTION:
        net.attend.key.weight.data = net.attend.query.weight.data.clone()
    batch = Batch(torch.ones(70, 6), [70], [np.zeros((70, 3), int)], np.random.default_rng(0))
    net.loss(batch, supervision(torch.tensor([1])), Training()).backward()
    assert all(p.grad.isfinite().all() for p in net.parameters())


@pytest.mark.parametrize("name", JIGSAW)
def test_the_jigsaw_loss_is_the_posters(name):
    net, batch, target = network(name), bag(), torch.tensor([2])
    shuffle = np.random.default_rng(5).permutation(100)
    z, shuffled = (
        jigsaw(net, x, batch.cells[0])[0] for x in (batch.features, batch.features[shuffle])
    )
    expected = (
        cross_entropy(plain_logits(net, batch)[None], target)
        + 0.3 * (z[shuffle] - shuffled).square().sum() / 200
    )
    batch = replace(batch, random=np.random.default_rng(5))
    close(net.loss(batch, supervision(target), Training(jigsaw_lambda=0.3, tile_loss=0)), expected)


def test_the_tile_loss_scores_each_tile_against_the_slides_label():
    net, batch, target = network("abmilp"), bag(), torch.tensor([2])
    h = embed(net, batch.features)
    each = cross_entropy(net.classifier(h), target.repeat(100), reduction="none")
    tiles = each @ attention(net, h).clamp(max=1 / 100)
    expected = cross_entropy(plain_logits(net, batch)[None], target) + 0.5 * tiles
    close(net.loss(batch, supervision(target), Training(tile_loss=0.5)), expected)


@pytest.mark.parametrize("name", JIGSAW)
def test_the_square_layout_folds_raster_order_and_mean_pooling_is_a_mean(name):
    net, batch = network(name, layout="square", pooling="mean"), bag(90)
    order = np.lexsort(batch.cells[0].T[::-1])
    square = np.column_stack([np.zeros(90, int), *np.divmod(np.arange(90), 10)])
    z = attended(net, jigsaw(net, batch.features[order], square)[0])
    expected = centre(net.classifier(z.mean(0)))
    close(net(batch).logits[0], expected)
    close(net(Batch(batch.features[order], [90], [None])).logits[0], expected)


def test_slides_of_one_bag_and_distant_tissue_never_touch():
    net, batch = network("jigsaw-cnn"), bag()
    twice = torch.cat([batch.features, batch.features.flip(0)])
    for shift in ([1, 0, 0], [0, 10**6, 10**6]):
        cells = np.concatenate([batch.cells[0], batch.cells[0] + shift])
        close(net(Batch(twice, [200], [cells])).scores[:100], net(batch).scores)


@pytest.mark.parametrize("name", [*SELF_ATTENTION, *JIGSAW])
def test_dependency_maps_equal_their_definitions(name):
    net, batch = network(name), bag()
    with torch.no_grad():
        weights, share, _ = net.dependencies(batch)(17)
    if name in SELF_ATTENTION:
        expected = beta(net, embed(net, batch.features))[17]
    elif name == "jigsaw-sa":
        expected = beta(net, jigsaw(net, batch.features, batch.cells[0])[0])[17]
    elif name == "jigsaw-transformer":
        expected = jigsaw(net, batch.features, batch.cells[0])[1].mean(0)[17]
    else:
        slopes = torch.autograd.functional.jacobian(
            lambda x: centre(net.classifier(jigsaw(net, x, batch.cells[0])[0]))[17], batch.features
        )
        expected = slopes.norm(dim=(0, 2)) / slopes.norm(dim=(0, 2)).sum()
    close(weights.double(), expected.detach(), atol=1e-6, rtol=1e-4)
    assert 0 < share < 1


@pytest.mark.parametrize("name", OURS)
def test_a_dependency_map_is_a_distribution_and_is_there_if_tiles_interact(name):
    net, batch = network(name), bag()
    changed = replace(batch, features=torch.cat([batch.features[:18], -batch.features[18:]]))
    with torch.no_grad():
        maps = net.dependencies(batch)
        interact = not torch.allclose(net(batch).scores[17], net(changed).scores[17])
        assert (maps is not None) == interact
        if maps:
            weights, share, effects = maps(17)
            output = net(batch)
            close(effects.sum(0) + output.base, output.scores[17], atol=1e-6, rtol=1e-5)
            assert weights.shape == (100,)
            assert weights.min() >= 0
            assert weights.sum().item() == pytest.approx(1)
            assert 0 <= share <= 1


@pytest.mark.parametrize("primed", [False, True])
def test_at_either_start_nothing_comes_from_other_tiles(primed):
    net = build_network(Architecture("sa-abmilp", 6, 2)).double()
    if primed:
        net.prime()
    with torch.no_grad():
        _, share, effects = net.dependencies(bag())(3)
    assert (net.attend.gamma, share) == (primed, 0)
    assert effects.any(1).nonzero().tolist() == [[3]]


@pytest.mark.parametrize("name", [*SELF_ATTENTION, "jigsaw-sa"])
def test_a_distant_tiles_effect_is_its_term_of_self_attention(name):
    net, batch = network(name), bag()
    x, cells = batch.features, batch.cells[0]
    h = jigsaw(net, x, cells)[0] if name in JIGSAW else embed(net, x)
    terms = net.attend.gamma * beta(net, h)[17, :, None] * net.attend.value(h)
    far = np.abs(cells - cells[17]).max(1) > 2
    with torch.no_grad():
        close(net.dependencies(batch)(17).effects[far], centre(net.evidence(terms))[far])


@pytest.mark.parametrize("name", ["jigsaw-cnn", "jigsaw-sa"])
def test_two_neighbours_effects_are_their_shapley_values(name):
    net, x = network(name), bag().features[:4]
    cells = np.array([[0, 5, 5], [0, 5, 6], [0, 4, 7], [0, 12, 0]])
    if name == "jigsaw-sa":
        net.attend.gamma.data.zero_()

    def score(*tiles):
        return centre(net.evidence(jigsaw(net, x[[*tiles]], cells[[*tiles]])[0][0]))

    expected = [
        score(0),
        (score(0, 1) - score(0) + score(0, 1, 2) - score(0, 2)) / 2,
        (score(0, 2) - score(0) + score(0, 1, 2) - score(0, 1)) / 2,
        torch.zeros(3),
    ]
    with torch.no_grad():
        effects = net.dependencies(Batch(x, [4], [cells]))(0).effects
    close(effects, torch.stack(expected), atol=1e-6, rtol=1e-5)
    assert effects[2].abs().max() > 1e-4


def test_the_transformers_effects_are_the_terms_of_its_three_layers():
    net, batch = network("jigsaw-transformer"), bag()
    places, h = tuple(torch.tensor(batch.cells[0][:, 1:].T)), embed(net, batch.features)

    def sent(layer, h):
        values = layer.qkv(norm(h)).view(100, 3, 4, -1)[:, 2]
        rows = landmark_attention(layer, h)[1][:, 17].T
        return (rows[..., None] * values).flatten(1) @ layer.out.weight.T

    def convolved(h):
        return sum(depthwise(h, kernel, places) for kernel in net.ppeg.kernels)

    first = landmark_attention(net.first, h)[0]
    second = first + convolved(first) + net.ppeg.bias
    around = torch.stack([convolved(first * only[:, None])[17] for only in torch.eye(100)])
    total = landmark_attention(net.second, second)[0][17]
    terms = centre(sent(net.first, h) + around + sent(net.second, second))
    expected = centre(net.evidence(terms / (total.var(correction=0) + 1e-5).sqrt()))
    with torch.no_grad():
        close(net.dependencies(batch)(17).effects[18:], expected[18:])


@pytest.mark.parametrize("name", ["abmilp", "instance-mean", "jigsaw-transformer", *SELF_ATTENTION])
def test_a_tile_of_weight_three_counts_as_three_tiles(name):
    net, x, counts = network(name), bag().features, torch.arange(100) % 3 + 1
    repeated = x.repeat_interleave(counts, 0)
    apart = [np.arange(n)[:, None] * [0, 9, 0] for n in (100, len(repeated))]
    weighted = Batch(x, [100], apart[:1], log_weights=counts.double().log())
    close(net(weighted).logits, net(Batch(repeated, [len(repeated)], apart[1:])).logits)


def test_self_attention_pays_for_sharpness_and_for_what_it_hands_to_unattended_tiles():
    net, batch, target = network("sa-abmilp").train(), bag(30), torch.tensor([2])
    h = embed(net, batch.features)
    mixed = attended(net, h)
    capped = attention(net, mixed).clamp(max=1 / 30)
    own = cross_entropy(net.classifier(h), target.repeat(30), reduction="none") @ capped
    leak = centre(net.evidence(mixed - h)).abs().sum(1) @ (1 / 30 - capped)
    sharpness = beta(net, h).log().var(1, correction=0).mean()
    task = cross_entropy(plain_logits(net, batch)[None], target)
    expected = task + own + losses.LEAK_PENALTY * leak + losses.SHARPNESS_PENALTY * sharpness
    close(net.loss(batch, supervision(target), Training()), expected)
    close(net.loss(batch, supervision(target), Training(tile_loss=0)), task)


def test_the_fused_attention_of_gpus_equals_the_plain_one():
    q, k, v = torch.randn(50, 24, generator=torch.Generator().manual_seed(0)).split([5, 5, 14], 1)
    close(blockwise_attention.fused_dot_attention(q, k, v), (q @ k.T).softmax(1) @ v)


def test_the_convolution_of_gpus_equals_that_of_cpus(monkeypatch):
    monkeypatch.setattr(operations, "_GATHERED_VALUES", 5000)
    table = network("jigsaw-transformer").table(bag())
    random = torch.Generator().manual_seed(0)
    h, gradient, weight = torch.randn(249, 16, generator=random).split([100, 100, 49])
    result = operations.convolve(h, weight.requires_grad_(), table)
    result.backward(gradient)
    close(operations._gathered_convolve(h, weight.detach(), table), result)
    close(operations._gathered_correlate(h, gradient, table), weight.grad)


@given(st.sampled_from(SELF_ATTENTION), st.integers(1, 140), st.sampled_from([16, 40]))
def test_attention_in_single_precision_and_without_gradients_equals_the_equations(
    name, size, width
):
    net, batch = network(name, width=width), bag(size)
    expected = plain_logits(net, batch)
    with torch.no_grad():
        logits = net.float()(replace(batch, features=batch.features.float())).logits[0]
    close(logits.double(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["jigsaw-cnn", *SELF_ATTENTION])
def test_gradients_in_single_precision_equal_the_equations(name):
    net, batch = network(name), bag()
    expected = torch.autograd.grad(plain_logits(net, batch)[0], list(net.parameters()))
    logits = net.float()(replace(batch, features=batch.features.float())).logits[0]
    for a, b in zip(torch.autograd.grad(logits[0], list(net.parameters())), expected, strict=True):
        close(a.double(), b, atol=1e-4, rtol=1e-3)
