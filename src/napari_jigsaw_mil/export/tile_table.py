"""A slide's tiles and their values, as a table."""

import numpy as np
import pandas as pd

from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.training.model import Prediction


def tile_table(bag: Bag, prediction: Prediction) -> pd.DataFrame:
    """Return a row per tile: its place in level-0 pixels, attention, scores and contributions."""
    x, y = np.asarray(bag.coords).T
    columns = {"x": x, "y": y, "size": bag.tile_size, "attention": prediction.attention}
    for kind, values in (("score", prediction.scores), ("contribution", prediction.contributions)):
        columns |= {
            f"{kind}_{name}": column.astype(np.float32)
            for name, column in zip(prediction.columns, values.T, strict=True)
        }
    return pd.DataFrame(columns)
