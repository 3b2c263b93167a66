"""Refuse an option that cannot act, so that nobody takes a result for what it is not.

An option that is true of the job anyway, such as the encoder that made the features, is accepted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from napari_jigsaw_mil.encoders.weights import encoder_entry, make_recipe
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.features.bag import Provenance
from napari_jigsaw_mil.features.encoder_names import may_be_same
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.models.base import Network
from napari_jigsaw_mil.models.comparator import Comparator
from napari_jigsaw_mil.models.jigsaw import Jigsaw
from napari_jigsaw_mil.options import flag
from napari_jigsaw_mil.settings import Predicting, Runtime, Tiling, Training

_OFF = (0, "none")


def _refuse(name: str, reason: str, remedy: str = "Leave it out.") -> JigsawError:
    return JigsawError(f"{flag(name)} cannot act here: {reason}. {remedy}")


def refuse_idle_tiling(options: Mapping[str, Any]) -> None:
    """Refuse tiling options that contradict each other."""
    tiling, usual = Tiling.pick(options), Tiling()
    if tiling.native and tiling.mpp != usual.mpp:
        raise _refuse("mpp", "--native uses the pixels as they are", "Keep one of the two.")
    if options.get("points") and options.get("tissue", "points") not in {"points", usual.tissue}:
        raise _refuse("tissue", "--points places the tiles")
    if options.get("points") and tiling.overlap:
        raise _refuse("overlap", "--points places the tiles")


def refuse_tiling_of_features(options: Mapping[str, Any], made: Provenance) -> None:
    """Refuse what asks for other features than the files hold."""
    asked, runtime, recipe = asdict(Tiling.pick(options)), Runtime.pick(options), made.recipe
    actual = asdict(recipe.tiling) if recipe else {}
    wrong = [name for name in asked if name in options and asked[name] != actual.get(name)]
    if not recipe:  # Another tool's: only its encoder is known, and "off" claims nothing.
        wrong = [name for name in wrong if asked[name] not in (*_OFF, "auto")]
        if "encoder" in wrong and made.encoder and may_be_same(made.encoder, asked["encoder"]):
            wrong.remove("encoder")
    if options.get("points") and actual.get("tissue") != "points":
        wrong.append("points")
    if runtime.precision == "int8" and not (recipe and recipe.int8):
        wrong.append("precision")
    if runtime.weights and not _uses_weights(made, runtime):
        wrong.append("weights")
    if wrong:
        reason = "the inputs are feature files, whose tiles are already cut and encoded"
        raise _refuse(wrong[0], reason, "Leave it out, or give the slides.")


def _uses_weights(made: Provenance, runtime: Runtime) -> bool:
    if made.recipe is None:
        return False
    if encoder_entry(made.recipe.tiling.encoder).trained:
        return True
    return make_recipe(made.recipe.tiling, runtime).weights_sha256 == made.recipe.weights_sha256


def idle_training_options(network: Network) -> dict[str, str]:
    """Return the training options that do nothing to a network, each with the reason."""
    idle: dict[str, str] = {}
    if not network.architecture.encoder:
        idle |= dict.fromkeys(("augment", "instance_norm"), "the encoder is not trained")
    if not isinstance(network, Jigsaw):
        idle |= dict.fromkeys(("jigsaw_lambda", "layout", "pooling"), "it is for jigsaw models")
    if not network.self_attends:
        idle["initialisation"] = "it is for jigsaw-sa, jigsaw-transformer and SA-AbMILP"
    if isinstance(network, Comparator):
        idle["tile_loss"] = f"{network.architecture.name} has its own paper's loss"
    return idle


def refuse_idle_training(training: Training, networks: Sequence[Network]) -> None:
    """Refuse an option that acts on none of the networks."""
    idle = [idle_training_options(network) for network in networks]
    for entry in fields(Training):
        value = getattr(training, entry.name)
        if value not in (entry.default, *_OFF) and all(entry.name in own for own in idle):
            raise _refuse(entry.name, idle[0][entry.name])


def refuse_idle_prediction(
    options: Predicting, runtime: Runtime, trained: Provenance, sources: Sequence[Source]
) -> None:
    """Refuse options for outputs, models or inputs of another kind."""
    if options.annotation_store and not options.maps:
        raise _refuse("annotation_store", "no maps are written", "Give --maps too.")
    if options.training_mpp and not (trained.recipe and trained.recipe.tiling.native):
        raise _refuse("training_mpp", "the model was not trained with --native")
    if runtime.precision == "int8" and not (trained.recipe and trained.recipe.int8):
        raise _refuse("precision", "the model was not trained on int8 features")
    for name in ("features_mpp", "tile_size"):
        if getattr(options, name) and not any(source.features for source in sources):
            raise _refuse(name, "no input is a feature file")
