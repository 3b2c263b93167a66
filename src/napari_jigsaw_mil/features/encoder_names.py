"""Which weights other tools mean by their names for encoders.

A name that one tool uses for other weights than the rest do is replaced as the file is read,
while the tool is known. Mere spellings are kept, and are resolved when names are compared.
"""

import re
from collections.abc import Mapping
from typing import Any

# In lower case, without punctuation.
_SPELLINGS = {
    "chiefctp": "chiefctranspath",
    "conch15": "conchv15",
    "conchv1": "conch",
    "gigapath": "provgigapath",
    "gigapathtile": "provgigapath",
    "kaikovitl14": "kaiko",
    "resnet18tvin1k": "resnet18",
    "resnet50tvin1k": "resnet50",
    "uni2h": "uni2",
    "univ1": "uni",
    "univ2": "uni2",
    "virchowfull": "virchow",
}
# What STAMP puts round a name: its own version, the encoder's maker, and hashes.
_STAMP_PREFIX = re.compile(r"^(stamp-extract-[\d._-]+_)?(mahmood-|xiyuewang-)?")
_STAMP_SUFFIX = re.compile(r"(-[0-9a-f]{8})+$|-stamp-.*")
_SLIDEFLOW_CLASS = re.compile(r"slideflow\w*\.(?:\w+\.)*(\w+?)_?features")
# Slideflow's kaiko is the ViT-B/8, and its DINOv2 is one that the user has trained.
_SLIDEFLOW_WEIGHTS = {"kaiko": "kaikovitb8", "dinov2": "slideflowdinov2"}
# Slideflow takes torchvision's default weights, which for ResNet-50 are the second version.
_TORCHVISION_WEIGHTS = {"resnet18": "resnet18", "resnet50": "resnet50.tv2_in1k"}
_ANY_NETWORK = "ImagenetLayerExtractor"
_OR = " or "


def from_trident(name: str | None) -> str | None:
    """TRIDENT downloads CHIEF's weights for its ``ctranspath``."""
    return "chief-ctranspath" if name == "ctranspath" else name


def from_slideflow(extractor: Mapping[str, Any] | str | None) -> str | None:
    """Name the ``extractor`` of a ``bags_config.json``: a class, with its arguments."""
    if not isinstance(extractor, Mapping):
        return extractor
    name, arguments = extractor.get("class"), extractor.get("kwargs") or {}
    if not name:
        return None
    if arguments.get("lora"):
        return f"{name} with LoRA"
    if not (name.endswith(_ANY_NETWORK) and (network := arguments.get("model_name"))):
        return name
    if name.endswith(f"Torch{_ANY_NETWORK}"):
        return _TORCHVISION_WEIGHTS.get(network, f"torchvision {network}")
    return f"Keras {network}"


def from_format_1(name: str | None) -> str | None:
    """A model of format 1 holds another tool's name for its encoder, but not the tool."""
    if name == "ctranspath":
        return f"ctranspath{_OR}chief-ctranspath"
    return None if name and name.endswith(_ANY_NETWORK) else name


def may_be_same(one: str, other: str) -> bool:
    """Tell whether two names can mean the same weights. Pooling shows in the features' width."""
    ours, theirs = ({_weights(name) for name in names.split(_OR)} for names in (one, other))
    return bool(ours & theirs)


def _weights(name: str) -> str:
    name = name.lower()
    if found := _SLIDEFLOW_CLASS.fullmatch(name):
        name = _SLIDEFLOW_WEIGHTS.get(found[1], found[1])
    name = _STAMP_SUFFIX.sub("", _STAMP_PREFIX.sub("", name))
    name = re.sub(r"[\W_]", "", name)
    return _SPELLINGS.get(name, name)
