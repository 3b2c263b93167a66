"""Other tools' names for encoders mean the weights that those tools load."""

import json

import h5py
import numpy as np
import pytest
import torch
from support import grid, write_bag

from napari_jigsaw_mil import read_features
from napari_jigsaw_mil.catalogue import ENCODERS
from napari_jigsaw_mil.features.bag import Provenance
from napari_jigsaw_mil.features.compatibility import describe_mismatch
from napari_jigsaw_mil.features.encoder_names import from_format_1

FEATURES = np.ones((4, 8), np.float32)


def trident(folder, name):
    return write_bag(folder / "a.h5", FEATURES, encoder=name)


def early_trident(folder, name):
    return write_bag(folder / f"features_{name}" / "a.h5", FEATURES)


def stamp(folder, name):
    with h5py.File(folder / "b.h5", "w") as file:
        file["feats"], file["coords"] = FEATURES, grid(4) * 256.0
        file.attrs.update(unit="um", tile_size_um=256.0, extractor=name)
    return folder / "b.h5"


def slideflow(folder, name):
    name, arguments = (name, {}) if isinstance(name, str) else name
    torch.save(torch.tensor(FEATURES), folder / "a.pt")
    np.savez(folder / "a.index.npz", grid(4))
    extractor = {"class": f"slideflow.model.extractors.{name}", "kwargs": arguments}
    (folder / "bags_config.json").write_text(json.dumps({"extractor": extractor}))
    return folder / "a.pt"


def fits(path, wanted):
    return describe_mismatch(8, read_features(path).provenance, 8, wanted) is None


@pytest.mark.parametrize(
    ("tool", "name", "ours"),
    [
        (trident, "ctranspath", None),
        (early_trident, "ctranspath", None),
        (trident, "kaiko-vitl14", "kaiko"),
        (trident, "kaiko-vitb8", None),
        (trident, "uni_v1", "uni"),
        (trident, "uni_v2", "uni2"),
        (trident, "hoptimus1", "h-optimus-1"),
        (trident, "gigapath", "prov-gigapath"),
        (trident, "virchow2", "virchow2"),
        (stamp, "ctranspath", "ctranspath"),
        (stamp, "xiyuewang-ctranspath-7c998680-02627079", "ctranspath"),
        (stamp, "STAMP-extract-1.1.1_xiyuewang-ctranspath-7c998680", "ctranspath"),
        (stamp, "chief-ctranspath", None),
        (stamp, "mahmood-uni-77ffbca1", "uni"),
        (stamp, "mahmood-uni2", "uni2"),
        (stamp, "virchow-full", "virchow"),
        (stamp, "virchow_full", "virchow"),
        (stamp, "h_optimus_0", "h-optimus-0"),
        (slideflow, "ctranspath.CTransPathFeatures", "ctranspath"),
        (slideflow, "uni.UNIFeatures", "uni"),
        (slideflow, "virchow.VirchowFeatures", "virchow"),
        (slideflow, "virchow2.Virchow2Features", "virchow2"),
        (slideflow, "gigapath.GigapathTileFeatures", "prov-gigapath"),
        (slideflow, "hoptimus0.Hoptimus0Features", "h-optimus-0"),
        (slideflow, ("hoptimus0.Hoptimus0Features", {"lora": "mine.pt"}), None),
        (slideflow, "kaiko.KaikoFeatures", None),
        (slideflow, "dinov2.DinoV2Features", None),
        (slideflow, ("TorchImagenetLayerExtractor", {"model_name": "resnet18"}), "resnet18"),
        (slideflow, ("TorchImagenetLayerExtractor", {"model_name": "resnet50"}), None),
        (slideflow, ("TensorflowImagenetLayerExtractor", {"model_name": "resnet50"}), None),
    ],
)
def test_a_name_fits_the_encoder_with_the_same_weights_alone(tmp_path, tool, name, ours):
    path = tool(tmp_path, name)
    fitting = [encoder for encoder in ENCODERS if fits(path, Provenance(encoder=encoder))]
    assert fitting == ([ours] if ours else [])


@pytest.mark.parametrize(
    ("in_trident", "in_stamp", "same"),
    [
        ("ctranspath", "ctranspath", False),
        ("ctranspath", "chief_ctranspath", True),
        ("ctranspath", "STAMP-extract-001_01-10-2023_chief-ctp", True),
        ("conch_v1", "mahmood-conch", True),
        ("conch_v15", "conch1_5", True),
        ("conch_v15", "conch", False),
    ],
)
def test_two_tools_agree_where_their_weights_do(tmp_path, in_trident, in_stamp, same):
    wanted = read_features(stamp(tmp_path, in_stamp)).provenance
    assert fits(trident(tmp_path, in_trident), wanted) == same


def test_a_model_that_did_not_record_the_tool_takes_what_it_may_have_learned_from(tmp_path):
    either = Provenance(encoder=from_format_1("ctranspath"))
    assert fits(trident(tmp_path, "ctranspath"), either)
    assert fits(stamp(tmp_path, "ctranspath"), either)
    assert not fits(trident(tmp_path, "phikon"), either)
    unnamed = from_format_1("slideflow.model.extractors.TorchImagenetLayerExtractor")
    path = slideflow(tmp_path, ("TorchImagenetLayerExtractor", {"model_name": "resnet50"}))
    assert fits(path, Provenance(encoder=unnamed))
