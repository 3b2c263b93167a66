"""The slide of napari's sample menu."""

from pathlib import Path

import platformdirs

from napari_jigsaw_mil.slides.synthetic import draw_slide, write_pyramid


def sample_slide() -> Path:
    """Return a synthetic slide with a lesion, which the demo does not train on."""
    path = platformdirs.user_cache_path("napari-jigsaw-mil") / "samples" / "synthetic_lesion.tiff"
    if not path.exists():
        write_pyramid(path, draw_slide(101, (4480, 3584), 0.5, lesion=True)[0], 0.5)
    return path
