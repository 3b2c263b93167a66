"""Tell when two sets of features are known not to be interchangeable."""

import re

from napari_jigsaw_mil.cohort.bag import Provenance

# Other tools' names for encoders of the catalogue, in lower case without punctuation.
_ALIASES = {"univ1": "uni", "univ2": "uni2", "uni2h": "uni2", "gigapath": "provgigapath"}
_TILE_TOLERANCE = 0.05


def misfit(width: int, have: Provenance, wanted_width: int, wanted: Provenance) -> str | None:
    """Return how features differ from those wanted, or None where no difference is known."""
    if have.recipe and wanted.recipe:
        ours, theirs = have.recipe.identity(), wanted.recipe.identity()
        for name in (name for name in theirs if name != "tissue" and ours[name] != theirs[name]):
            return f"{name} {str(ours[name])[:40]}, not {str(theirs[name])[:40]}"
    if width != wanted_width:
        return f"{width} values per tile, not {wanted_width}"
    if have.encoder and wanted.encoder and _canonical(have.encoder) != _canonical(wanted.encoder):
        return f"the encoder {have.encoder}, not {wanted.encoder}"
    if have.tile_um and wanted.tile_um and abs(have.tile_um / wanted.tile_um - 1) > _TILE_TOLERANCE:
        return f"tiles of {have.tile_um:.0f} µm, not {wanted.tile_um:.0f} µm"
    return None


def _canonical(encoder: str) -> str:
    name = re.sub(r"[\W_]", "", re.sub(r"-[0-9a-f]{8}$", "", encoder.lower()))  # STAMP adds a hash.
    return _ALIASES.get(name, name)
