"""Tell when two sets of features are known not to be interchangeable."""

from napari_jigsaw_mil.features.bag import Provenance
from napari_jigsaw_mil.features.encoder_names import may_be_same
from napari_jigsaw_mil.recipe import Recipe

_TILE_TOLERANCE = 0.05
_IN_WORDS = {
    "network": "the encoder's architecture and arguments",
    "input_px": "the encoder's input size",
    "mean": "the normalisation mean",
    "std": "the normalisation's standard deviation",
    "with_mean_token": "pooling with the mean token",
    "colour_profile": "the colour profile applied",
}


def describe_mismatch(
    width: int, have: Provenance, wanted_width: int, wanted: Provenance
) -> str | None:
    """Return how features differ from those wanted, or None where no difference is known."""
    if have.recipe and wanted.recipe and (difference := _difference(have.recipe, wanted.recipe)):
        return difference
    if width != wanted_width:
        return f"{width} values per tile, not {wanted_width}"
    if have.encoder and wanted.encoder and not may_be_same(have.encoder, wanted.encoder):
        return f"the encoder {have.encoder}, not {wanted.encoder}"
    if have.tile_um and wanted.tile_um and abs(have.tile_um / wanted.tile_um - 1) > _TILE_TOLERANCE:
        return f"tiles of {have.tile_um:.0f} µm, not {wanted.tile_um:.0f} µm"
    return None


def _difference(have: Recipe, wanted: Recipe) -> str | None:
    """The tissue rule and the read method choose tiles, and leave each tile's features alone."""
    ours = have.identity()
    for name, theirs in wanted.identity().items():
        if name != "tissue" and ours.get(name, theirs) != theirs:
            return f"{_IN_WORDS.get(name, name)} {str(ours[name])[:40]}, not {str(theirs)[:40]}"
    return None
