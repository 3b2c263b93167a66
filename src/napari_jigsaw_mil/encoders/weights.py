"""Find an encoder's weights, in the hub's cache, on the hub or in a local file."""

import hashlib
from functools import lru_cache
from pathlib import Path

from napari_jigsaw_mil.catalogue import EncoderEntry, find_encoder
from napari_jigsaw_mil.encoders.downloads import download_error, hub_download
from napari_jigsaw_mil.errors import SetupError
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.recipe import Preprocessing, Recipe
from napari_jigsaw_mil.settings import Runtime, Tiling


def encoder_entry(name: str) -> EncoderEntry:
    """Describe an encoder of the catalogue, or any model that timm knows."""
    if entry := find_encoder(name):
        return entry
    timm = import_cleanly("timm")

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # An unknown tag.
        config = None
    if config is None:
        raise SetupError(
            f"There is no encoder {name!r}. See `jigsaw-mil encoders`, or use a timm name."
        )
    repository = config.hf_hub_id or ""
    input_px = config.input_size[-1] if config.fixed_input_size else None
    return EncoderEntry(
        name, repository, None, config.license or "", input_px, (config.mean, config.std)
    )


def make_recipe(tiling: Tiling, runtime: Runtime) -> Recipe:
    """Pin down the weights that settings refer to."""
    entry, int8 = encoder_entry(tiling.encoder), runtime.precision == "int8"
    if entry.trained:
        if tiling.flips or int8:
            raise SetupError(
                f"--flips and int8 are for frozen encoders, and {tiling.encoder} is trained."
            )
        return Recipe(tiling, None, "pixels")
    if runtime.weights is not None:
        sha256 = _sha256(runtime.weights)
        revision = entry.revision if sha256 == entry.sha256 else None
    elif entry.sha256 is not None:
        revision, sha256 = entry.revision, entry.sha256
    else:
        path = _fetch(tiling.encoder, entry, "main")
        revision, sha256 = path.parent.name, _sha256(path)
    return Recipe(tiling, revision, sha256, int8, preprocessing=Preprocessing.of(entry))


def starting_weights(name: str, local: Path | None) -> Path | None:
    """Return the weights that an encoder is fine-tuned from, if it is."""
    entry = encoder_entry(name)
    if not entry.trained or entry.library == "scratch":
        return None
    return local or _fetch(name, entry, str(entry.revision))


def weights_file(recipe: Recipe, local: Path | None) -> Path:
    """Return the very weights that a recipe was made with."""
    name = recipe.tiling.encoder
    if local is None and recipe.revision is None:
        raise SetupError(
            f"The model was trained with local weights for {name}. Give that file with --weights."
        )
    path = local or _fetch(name, encoder_entry(name), str(recipe.revision))
    if _sha256(path) != recipe.weights_sha256:
        raise SetupError(
            f"{path} is not the {name} weights that the model was trained with. "
            "Give those with --weights."
        )
    return path


def is_at_hand(name: str, runtime: Runtime) -> bool:
    """Tell whether an encoder can be loaded without a download."""
    entry = encoder_entry(name)
    return bool(entry.trained or runtime.weights or _cached(entry, entry.revision or "main"))


def _cached(entry: EncoderEntry, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if not entry.repository:
        return None
    found = (
        try_to_load_from_cache(entry.repository, file, revision=revision) for file in entry.files
    )
    return next((Path(path) for path in found if isinstance(path, str)), None)


def _fetch(name: str, entry: EncoderEntry, revision: str) -> Path:
    import huggingface_hub as hub

    if entry.library == "torchvision":
        return _fetch_from_torchvision(name, entry)
    if not entry.repository or not revision.isalnum():
        raise SetupError(f"{name} has no weights on the model hub. Give a file with --weights.")
    if cached := _cached(entry, revision):  # Asking the cache first keeps runs off the network.
        return cached
    page = f"https://huggingface.co/{entry.repository}"
    folder = hub.constants.HF_HUB_CACHE
    for file in entry.files:
        try:
            return hub_download(entry.repository, file, revision)
        except hub.errors.RemoteEntryNotFoundError:
            continue
        except Exception as error:  # Network, proxy and access errors have no common base.
            failure = download_error(name, error, page, folder, "HF_HUB_CACHE")
            if entry.gated and hub.constants.HF_HUB_OFFLINE:  # The hub could not say so itself.
                failure = SetupError(f"{failure} Request access at {page} first.")
            raise failure from error
    raise SetupError(f"{page} holds no {entry.files[0]} for {name}. Give a file with --weights.")


def _fetch_from_torchvision(name: str, entry: EncoderEntry) -> Path:
    """torchvision's own address ends in the start of the file's hash, which torch checks."""
    import torch

    url = import_cleanly("torchvision.models").get_model_weights(entry.architecture).DEFAULT.url
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    try:
        if not path.exists():
            torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:  # The latter is a wrong hash.
        raise download_error(name, error, url, str(path.parent), "TORCH_HOME") from error
    return path


def _sha256(path: Path) -> str:
    if not path.is_file():
        raise SetupError(f"The weights file {path} does not exist.")
    status = path.stat()
    return _hash_file(path.resolve(), status.st_size, status.st_mtime_ns)


@lru_cache(16)
def _hash_file(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
