"""The models of other papers against their equations, and what their own ideas do in training."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import classes, grid, supervision
from torch.nn.functional import cosine_similarity, cross_entropy, silu

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models import acmil, dgr, dtfd, mhim, peers
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.training.fit import FoldData, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

ANY_TASK = ["acmil", "mhim", "ilra", "dtfd-afs"]
TWO_CLASSES = ["dgr", "dtfd-maxs", "dtfd-maxmins", "torchmil-clam"]
POSITIVE = torch.tensor([1])
close = torch.testing.assert_close


def network(name, outputs=2):
    """In double precision, with no weight left at its starting value."""
    net = build_network(Architecture(name, 6, outputs, 16, centred=outputs > 1)).double()
    generator = torch.Generator().manual_seed(1)
    for parameter in net.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return net


def bag(size=50, seed=0, training=False):
    x = torch.tensor(np.random.default_rng(seed).normal(size=(size, 6)))
    return Batch(x, [size], [None], np.random.default_rng(5) if training else None)


def loss(net, batch, targets=POSITIVE):
    return net.loss(batch, supervision(targets), Training())


def task_loss(logits):
    return cross_entropy(logits[None], POSITIVE)


def embed(net, x):
    return net.embed.project(x).relu()


def centre(logits):
    return logits - logits.mean()


def gated(layer, h):
    return (torch.tanh(layer.v(h)) * torch.sigmoid(layer.u(h))) @ layer.w.weight.T


def attend(q, k, v):
    """Eight heads of two channels."""
    heads = zip(q.split(2, 1), k.split(2, 1), v.split(2, 1), strict=True)
    return torch.cat([(q @ k.T / 2**0.5).softmax(1) @ v for q, k, v in heads], 1)


def multihead(layer, queries, x):
    parts = zip(
        (queries, x, x), layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True
    )
    return layer.out_proj(attend(*(rows @ weight.T + bias for rows, weight, bias in parts)))


def test_acmil_equals_its_equations_and_masks_six_of_each_branchs_ten_top_tiles():
    net, batch = network("acmil"), bag(120)
    h = embed(net, batch.features)
    logits = gated(net.pool, h)
    close(net(batch).logits[0], centre(net.classifier(logits.softmax(0).mean(1) @ h)))

    masked = acmil._mask_top(logits, np.random.default_rng(5)).isinf()
    assert masked.sum(0).tolist() == [6] * 5
    assert masked.gather(0, logits.topk(10, dim=0).indices).sum() == 30
    a = logits.masked_fill(masked, -torch.inf).softmax(0).T
    expected = (
        task_loss(net.classifier(a.mean(0) @ h))
        + sum(task_loss(net.branches[m](a[m] @ h)) for m in range(5)) / 5
        + sum(cosine_similarity(a[m], a[n], 0) for m in range(5) for n in range(m)) / 10
    )
    close(loss(net, bag(120, training=True)), expected)


def test_acmil_masks_less_of_a_small_bag():
    counts = [
        acmil._mask_top(torch.rand(size, 5), np.random.default_rng(0))[:, 0].isinf().sum()
        for size in (1, 19, 40)
    ]
    assert counts == [0, 0, 2]


def test_mhims_student_learns_from_the_tiles_that_its_moving_average_leaves_it():
    def pooled(net, x):
        h = embed(net, x)
        a = (torch.tanh(net.pool.v(h)) @ net.pool.w.weight[0]).softmax(0)
        return a, a @ h

    student, x = network("mhim"), bag().features
    teacher = copy.deepcopy(student)
    loss(student, bag(training=True))
    for new, old in zip(student.parameters(), teacher.parameters(), strict=True):
        new.data *= 1.5
        old.data = 2 / 11 * old.data + 9 / 11 * new.data
    a, z_teacher = pooled(teacher, x)
    kept = a.argsort(descending=True)[mhim.kept_ranks(50, np.random.default_rng(5))]
    z = pooled(student, x[kept])[1]
    consistency = -(z_teacher / 0.1).softmax(0) @ z.log_softmax(0)
    expected = task_loss(student.classifier(z)) + 0.1 * consistency
    close(loss(student, bag(training=True)), expected)
    close(student(bag()).logits[0], centre(student.classifier(pooled(student, x)[1])))
    assert student.state_dict().keys() == network("mhim").state_dict().keys()


def test_mhim_masks_top_tiles_more_than_others_and_the_lowest_always():
    random = np.random.default_rng(0)
    kept = np.bincount(np.concatenate([mhim.kept_ranks(200, random) for _ in range(400)])) / 400
    assert len(kept) == 180
    assert kept[:4].mean() == pytest.approx(0.25, abs=0.04)
    assert kept[4:].mean() == pytest.approx(0.5, abs=0.01)
    assert all(len(mhim.kept_ranks(1, random)) == 1 for _ in range(20))


def test_ilra_equals_its_equations():
    def att(layer, queries, x):
        o = layer.first_norm(
            layer.query(queries) + multihead(layer.attend, layer.query(queries), x)
        )
        return layer.second_norm(o + layer.out(o).relu())

    def gate(layer, queries, x):
        return att(layer, queries, x) * silu(layer.gate(queries))

    net, batch = network("ilra"), bag()
    x = embed(net, batch.features)
    for block in net.blocks:
        x = gate(block.spread, x, gate(block.gather, block.latent, x))
    expected = net.classifier(att(net.pool, net.seed, x)[0])
    close(net(batch).logits[0], centre(expected))
    close(loss(net, batch), task_loss(expected))


def test_dgr_equals_its_equations():
    def f(x):
        return net.second_layer(embed(net, x))

    def among(layer, x):
        return layer.second_norm(x + layer.out(attend(*layer.qkv(layer.first_norm(x)).chunk(3, 1))))

    net, batch, negative = network("dgr"), bag(), bag(seed=1)
    x, vectors = f(batch.features), f(net.vectors)
    token = among(net.among_vectors, torch.cat([net.token, vectors]))[:1]
    logits = net.classifier(net.out(multihead(net.pool, token, among(net.among_tiles, x))))[0]
    close(net(batch).logits[0], centre(logits))

    for earlier in (negative, batch):
        loss(net, earlier, torch.tensor([0]))
    centres = 0.4 * 0.6 * f(negative.features).mean(0) + 0.6 * x.mean(0), 0.6 * x.mean(0)
    far, near = (1 - cosine_similarity(vectors, centre[None]) for centre in centres)
    gram = cosine_similarity(vectors[:, None], vectors[None], 2) + 1e-5 * torch.eye(5)
    expected = task_loss(logits) + 0.1 * (near - far + 1).relu().mean() - 0.1 * gram.det().log()
    close(loss(net, batch), expected)


def test_nystrom_attention_is_exact_where_each_run_of_tiles_is_of_one_kind():
    generator = torch.Generator().manual_seed(0)
    kinds = 2 * torch.eye(64) + 0.1 * torch.randn(2, 3, 64, 64, generator=generator)
    q, k = kinds.repeat_interleave(3, dim=2)
    v = torch.randn(3, 192, 4, generator=generator)
    close(dgr.nystrom_attention(q, k, v), (q @ k.mT).softmax(-1) @ v, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("distil", ["maxs", "maxmins", "afs"])
def test_dtfd_equals_its_equations(distil):
    net, batch = network(f"dtfd-{distil}"), bag(training=True)
    hands = dtfd.deal(50, np.random.default_rng(5))
    assert (hands.sum(0).tolist(), hands.sum(1).tolist()) == ([1] * 50, [10] * 5)
    first, distilled = 0, []
    for hand in hands:
        h = embed(net, batch.features[hand])
        a = gated(net.first_pool, h).softmax(0)
        first += task_loss(net.first_classifier((a * h).sum(0))) / 5
        ranked = h[((a * h) @ net.first_classifier.weight.T).softmax(1)[:, 1].argsort()]
        ways = {"maxs": ranked[[-1]], "maxmins": ranked[[-1, 0]], "afs": a.T @ h}
        distilled.append(ways[distil].detach())
    z = torch.cat(distilled)
    expected = first + task_loss(net.classifier(gated(net.pool, z).softmax(0)[:, 0] @ z))
    actual = loss(net, batch)
    close(actual, expected)
    close(*(torch.autograd.grad(y, list(net.parameters())) for y in (actual, expected)))


def test_clams_loss_of_tiles_is_the_smooth_svm():
    logits, targets = torch.tensor([[0.5, 2.0], [3.0, -1.0]]), torch.ones(2, 1)
    expected = np.mean([np.log(1 + np.exp(other + 1 - own)) for other, own in logits.tolist()])
    assert network("torchmil-clam").peer.inst_loss_fn(logits, targets) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["ilra", "dgr", "dtfd-maxs", "dtfd-maxmins", "dtfd-afs"])
def test_bags_in_one_batch_do_not_touch(name):
    net, bags = network(name), [bag(size, size) for size in (1, 90, 7)]
    joined = Batch(torch.cat([b.features for b in bags]), [1, 90, 7], [None] * 3)
    close(net(joined).logits, torch.cat([net(b).logits for b in bags]))


@pytest.mark.parametrize("name", ANY_TASK)
def test_a_number_can_be_learned(name):
    net = network(name, outputs=1)
    squared_error = Supervision(torch.tensor([3.0]), torch.ones(1), lambda y, t: (y[:, 0] - t) ** 2)
    before = (net(bag()).logits - 3).abs()
    net.loss(bag(training=True), squared_error, Training()).backward()
    torch.optim.SGD(net.classifier.parameters(), 0.01).step()
    assert (net(bag()).logits - 3).abs() < before


@pytest.mark.parametrize("name", TWO_CLASSES)
@pytest.mark.parametrize(("outputs", "centred"), [(3, True), (1, False), (2, False)])
def test_other_tasks_are_refused_where_the_loss_needs_two_classes(name, outputs, centred):
    with pytest.raises(jm.JigsawError, match=f"{name} handles a classification of two classes"):
        build_network(Architecture(name, 6, outputs, centred=centred))


def trained(name):
    features = np.random.default_rng(0).normal(size=(6, 100, 6)).astype(np.float32)
    features[1::2, :20, :2] += 3
    bags = [Bag(x, grid(100), 1, 1) for x in features]
    store = BagStore([lambda b=b: b for b in bags], list(map(Summary.of, bags)), "cpu")
    fold = FoldData(store, classes(), np.arange(6) % 2, np.arange(4), np.arange(4, 6))
    net = fit(Architecture(name, 6, 2, 16), fold, Training(epochs=3), jm.Progress())[0]
    return net(replace(bag(), features=bag().features.float())).logits


@pytest.mark.parametrize("name", [*ANY_TASK, *TWO_CLASSES])
def test_training_repeats_exactly(name):
    assert torch.equal(trained(name), trained(name))


@pytest.mark.parametrize(
    ("name", "owner", "part", "off"),
    [
        ("acmil", acmil, "MASKED_SHARE", 0),
        ("acmil", acmil, "_mean_cosine", lambda attention: torch.zeros(1)),
        ("mhim", mhim, "CONSISTENCY", 0),
        ("mhim", mhim, "LOW_SHARE", 0),
        ("mhim", mhim, "RANDOM_SHARE", 0),
        ("mhim", mhim, "MOMENTUM", 0),
        ("dgr", dgr, "TRIPLET", 0),
        ("dgr", dgr, "DIVERSITY", 0),
        ("dtfd-afs", dtfd, "PSEUDO_BAGS", 1),
        ("torchmil-clam", peers.SmoothSvm, "forward", lambda *_: 0),
    ],
)
def test_each_papers_own_idea_changes_what_is_learned(monkeypatch, name, owner, part, off):
    with_it = trained(name)
    monkeypatch.setattr(owner, part, off)
    assert not torch.equal(trained(name), with_it)
