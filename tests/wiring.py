"""A model whose tiles depend on each other as a test needs, whatever training gave."""

import torch

import napari_jigsaw_mil as jm


def rewired(run, strength=1.0, sharpness=1.0):
    """Return a run's `jigsaw-sa` with no convolutions, and with random self-attention."""
    model, generator = jm.load_model(run.model_path), torch.Generator().manual_seed(0)
    for network in model.networks:
        for block in network.blocks:
            block.pointwise.weight.zero_()
        attend = network.attend
        attend.value.weight.normal_(generator=generator).mul_(strength)
        attend.query.weight.normal_(generator=generator).mul_(0.1 * sharpness)
    return model
