"""All that decides how pixels become features."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from napari_jigsaw_mil.catalogue import Colour, EncoderEntry
from napari_jigsaw_mil.errors import SetupError
from napari_jigsaw_mil.files import digest
from napari_jigsaw_mil.settings import Tiling

# To be raised by any change to how tissue is found or tiles are read.
READ_METHOD = 3
_MAX_INPUT_PX = 2048


@dataclass(frozen=True)
class Preprocessing:
    """How an encoder is built, fed and pooled.

    ``network`` is a digest of the architecture and its arguments. They are not stored themselves,
    because a shared model must not be able to pass arguments to timm.
    """

    network: str
    input_px: int | None
    mean: Colour
    std: Colour
    with_mean_token: bool = False

    @classmethod
    def of(cls, entry: EncoderEntry) -> Self:
        network = digest(entry.library, entry.architecture, dict(entry.arguments))[:8]
        mean, std = map(_colour, entry.normalisation)
        return cls(network, entry.input_px, mean, std, entry.with_mean_token)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict` and JSON."""
        if not 1 <= (stored["input_px"] or 1) <= _MAX_INPUT_PX:
            raise ValueError(f"its encoder takes tiles of {stored['input_px']} px")
        return cls(**{**stored, "mean": _colour(stored["mean"]), "std": _colour(stored["std"])})


@dataclass(frozen=True)
class Recipe:
    """Tiling, encoder and weights. It travels with feature files and models.

    ``preprocessing`` is None where the features are pixels, or where it was not recorded.
    ``colour_profile`` says whether the slide's ICC profile was applied to the tiles.
    """

    tiling: Tiling
    revision: str | None
    weights_sha256: str
    int8: bool = False
    preprocessing: Preprocessing | None = None
    read_method: int = READ_METHOD
    colour_profile: bool = False

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict` and JSON."""
        values = {**stored, "tiling": (tiling := Tiling(**stored["tiling"]))}
        if "read_method" not in stored:
            values |= {"read_method": 2, "preprocessing": _FORMAT_1.get(tiling.encoder)}
        elif stored["preprocessing"]:
            values["preprocessing"] = Preprocessing.from_dict(stored["preprocessing"])
        return cls(**values)

    def chosen(self) -> dict[str, Any]:
        """Return the part that follows from a user's options, and not from our version."""
        tiling = asdict(self.tiling) | ({"mpp": None} if self.tiling.native else {})
        return {**tiling, "weights": self.weights_sha256, "int8": self.int8}

    def identity(self) -> dict[str, Any]:
        """Return all that is known to decide a tile's features, but for rounding."""
        preprocessing = asdict(self.preprocessing) if self.preprocessing else {}
        return {**self.chosen(), **preprocessing, "colour_profile": self.colour_profile}

    def as_trained(self, entry: EncoderEntry) -> EncoderEntry:
        """Return today's entry for the encoder, fed and pooled as this recipe records."""
        if (stored := self.preprocessing) is None:
            return entry
        if stored.network != Preprocessing.of(entry).network:
            raise SetupError(
                f"The encoder {self.tiling.encoder} is now built with another architecture or "
                "other arguments than when the model was trained. Train the model again, or give "
                "it feature files made by the version that trained it."
            )
        return replace(
            entry,
            input_px=stored.input_px,
            normalisation=(stored.mean, stored.std),
            with_mean_token=stored.with_mean_token,
        )


def _colour(values: Any) -> Colour:
    red, green, blue = map(float, values)
    return red, green, blue


# What files of format 1 leave unsaid. These values are history, and never follow the catalogue.
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_OPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
_FORMAT_1 = {
    "resnet18": Preprocessing("e5b8f17f", None, *_IMAGENET),
    "resnet50": Preprocessing("618e1253", None, *_IMAGENET),
    "swin-t": Preprocessing("959f9228", 224, *_IMAGENET),
    "dinov2": Preprocessing("0ba0795e", 224, *_IMAGENET),
    "resnet18-kather100k": Preprocessing("be482a50", None, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
    "ctranspath": Preprocessing("0aa2670c", 224, *_IMAGENET),
    "kaiko": Preprocessing("932363e5", 224, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "uni": Preprocessing("af370f6a", 224, *_IMAGENET),
    "uni2": Preprocessing("5d40f623", 224, *_IMAGENET),
    "virchow": Preprocessing("e6700dd5", 224, *_IMAGENET, with_mean_token=True),
    "virchow2": Preprocessing("340d0792", 224, *_IMAGENET, with_mean_token=True),
    "h-optimus-0": Preprocessing("9eab6303", 224, *_OPTIMUS),
    "h-optimus-1": Preprocessing("9eab6303", 224, *_OPTIMUS),
    "prov-gigapath": Preprocessing("3ce3dfe4", 224, *_IMAGENET),
    "alexnet": Preprocessing("f416da3e", 224, *_IMAGENET),
}
