"""Tiles and hot regions as QuPath GeoJSON and as a TIAToolbox annotation store."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.export.raster import Raster
from napari_jigsaw_mil.export.tile_table import tile_table
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.training.model import Prediction

HOT_SHARE = 0.8
_RED = [202, 0, 32]


def hot_regions(bag: Bag, prediction: Prediction) -> list[shapely.Polygon]:
    """Merge the fewest tiles that give 80% of the evidence for the class in focus."""
    evidence = prediction.contributions[:, prediction.focus]
    if prediction.classes:
        evidence = evidence * (prediction.scores[:, prediction.focus] > 0)
    ranked = np.argsort(-evidence)[: (evidence > 0).sum()]
    if not len(ranked):
        return []
    total = evidence[ranked].cumsum()
    hot = np.asarray(bag.coords)[ranked[: np.searchsorted(total, HOT_SHARE * total[-1]) + 1]]
    raster = Raster.of(hot, float(bag.tile_size or 1))
    # Joining runs of cells costs far less than joining every tile.
    filled = np.pad(np.isfinite(raster.counts).reshape(raster.shape), ((0, 0), (1, 1)))
    rows, edges = np.nonzero(np.diff(filled, axis=1))
    runs = shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)
    merged = shapely.union_all(runs).simplify(0)
    placed = shapely.transform(merged, lambda cells: cells * raster.cell + raster.origin)
    return list(shapely.get_parts(placed))


def _measurements(table: pd.DataFrame) -> list[str]:
    """Return each tile's values as a JSON object."""
    values = table.drop(columns=["x", "y", "size"])
    return values.to_json(orient="records", lines=True, double_precision=10).splitlines()


def write_geojson(bag: Bag, prediction: Prediction, path: Path, *, overwrite: bool) -> None:
    """Write tiles with their values, in QuPath's frame: cropped to the scanned area."""
    origin = np.array(bag.provenance.origin)
    size = int(bag.tile_size or 1)
    corners = (np.asarray(bag.coords) - origin).tolist()
    tiles = [
        f'{{"type":"Feature","geometry":{{"type":"Polygon","coordinates":'
        f"[[[{x},{y}],[{x + size},{y}],"
        f"[{x + size},{y + size}],[{x},{y + size}],[{x},{y}]]]}},"
        f'"properties":{{"objectType":"tile","measurements":{values}}}}}'
        for (x, y), values in zip(corners, _measurements(tile_table(bag, prediction)), strict=True)
    ]
    _write_collection(tiles, path, overwrite)


def write_regions(bag: Bag, prediction: Prediction, path: Path, *, overwrite: bool) -> None:
    """Write the hot regions as QuPath annotations."""
    classification = {"name": prediction.columns[prediction.focus], "color": _RED}
    properties = {
        "objectType": "annotation",
        "name": "Hot region",
        "classification": classification,
    }
    regions = (
        shapely.transform(region, lambda xy: xy - bag.provenance.origin)
        for region in hot_regions(bag, prediction)
    )
    features = [
        json.dumps(
            {"type": "Feature", "geometry": region.__geo_interface__, "properties": properties}
        )
        for region in regions
    ]
    _write_collection(features, path, overwrite)


def _write_collection(features: list[str], path: Path, overwrite: bool) -> None:
    body = ",\n".join(features)
    files.write(
        path, f'{{"type":"FeatureCollection","features":[\n{body}\n]}}\n', overwrite=overwrite
    )


def write_store(bag: Bag, prediction: Prediction, path: Path, *, overwrite: bool) -> None:
    """Write tiles and hot regions as a TIAToolbox ``SQLiteStore``, in level-0 pixels."""
    storage = import_cleanly("tiatoolbox.annotation.storage")
    base: Any = storage.SQLiteStore

    class Store(base):
        @classmethod
        def compile_options(cls) -> list[str]:
            """TIAToolbox's own version needs SQLite extensions, which many Pythons leave out."""
            with closing(sqlite3.connect(":memory:")) as connection:
                return [option for (option,) in connection.execute("pragma compile_options")]

    store = Store()
    annotations = [storage.Annotation(*pair) for pair in _shapes(bag, prediction)]
    store.append_many(annotations, keys=[str(number) for number in range(len(annotations))])
    content = store.con.serialize()
    store.close()
    files.write(path, content, overwrite=overwrite)


def _shapes(bag: Bag, prediction: Prediction) -> Iterator[tuple[shapely.Polygon, dict[str, Any]]]:
    corners = np.asarray(bag.coords)
    boxes = shapely.box(*corners.T, *(corners + bag.tile_size).T)
    for box, values in zip(boxes, _measurements(tile_table(bag, prediction)), strict=True):
        yield box, {"type": "tile", **json.loads(values)}
    for region in hot_regions(bag, prediction):
        yield region, {"type": "hot region", "class": prediction.columns[prediction.focus]}
