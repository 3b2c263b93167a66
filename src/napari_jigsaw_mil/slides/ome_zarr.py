"""Open OME-Zarr 0.4 and 0.5. TIAToolbox's reader addresses its coarser levels wrongly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import defusedxml.ElementTree
import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.slides.arrays import stored_levels
from napari_jigsaw_mil.slides.mosaic import SceneImage
from napari_jigsaw_mil.slides.pyramid import aligned
from napari_jigsaw_mil.slides.scale import Microns, in_microns
from napari_jigsaw_mil.slides.scene_detection import StoredImage, find_scenes
from napari_jigsaw_mil.slides.slide import Level, Slide


def open_ome_zarr(path: Path) -> list[SceneImage]:
    """Open the store's image, or each of those that it holds as groups."""
    import zarr

    root = zarr.open_group(path, mode="r")
    names = _names_by_group(path)
    images = [_stored_image(group, names.get(key, "")) for key, group in _image_groups(root)]
    if not images:
        raise JigsawError(f"{path.name} holds no OME-Zarr image. Export the slide again.")

    def read(arrays: Sequence[tuple[Any, str]]) -> list[Level]:
        return stored_levels(path.name, [array for array, _ in arrays], arrays[0][1])

    return [
        SceneImage(scene.name, Slide(path.name, aligned(read(scene.arrays))), scene.microns)
        for scene in find_scenes(images, read)
    ]


def _metadata(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _image_groups(root: Any) -> list[tuple[str, Any]]:
    if "multiscales" in _metadata(root):
        return [("", root)]
    keys = [path.name for path in root.store.root.iterdir() if path.is_dir()]
    groups = [(key, root.get(key)) for key in sorted(keys, key=lambda key: (len(key), key))]
    return [(key, g) for key, g in groups if g is not None and "multiscales" in _metadata(g)]


def _names_by_group(path: Path) -> dict[str, str]:
    """bioformats2raw numbers its groups, and names them in this file."""
    if not (described := path / "OME" / "METADATA.ome.xml").is_file():
        return {}
    images = defusedxml.ElementTree.parse(described).findall("{*}Image")
    return {str(number): image.get("Name", "") for number, image in enumerate(images)}


def _stored_image(group: Any, name: str) -> StoredImage:
    pyramid = _metadata(group)["multiscales"][0]
    axes = "".join(axis["name"][0].upper() for axis in pyramid["axes"])
    arrays = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    sizes = dict(zip(axes, arrays[0].shape, strict=True))
    group_name = "" if group.basename.isdigit() else group.basename
    return StoredImage(
        name=name or pyramid.get("name") or group_name,
        size=(sizes["X"], sizes["Y"]),
        microns=_microns(pyramid, axes),
        arrays=[(array, axes) for array in arrays],
        is_colour=sizes.get("C", 1) == 3,
        storage=(axes, sizes.get("C"), arrays[0].dtype),
    )


def _microns(pyramid: Any, axes: str) -> Microns | None:
    steps = pyramid["datasets"][0]["coordinateTransformations"]
    steps = steps + pyramid.get("coordinateTransformations", [])
    scale = np.prod([step["scale"] for step in steps if step["type"] == "scale"], axis=0)
    x, y = axes.index("X"), axes.index("Y")
    units = [pyramid["axes"][i].get("unit") for i in (x, y)]
    return in_microns([float(scale[x]), float(scale[y])], units)
