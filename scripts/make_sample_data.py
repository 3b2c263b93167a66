"""Draw the synthetic slides of ``sample_data``."""

from pathlib import Path

from napari_jigsaw_mil import Progress
from napari_jigsaw_mil.commands.demo import write_cohort

root = Path(__file__).parents[1] / "sample_data"
for name, seeds in (("slides", range(40, 52)), ("new", range(52, 54))):
    write_cohort(root / name, seeds, Progress(), size=(1792, 1344), quality=55)
