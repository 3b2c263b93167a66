"""``python -m napari_jigsaw_mil`` is ``jigsaw-mil``."""

import sys

from napari_jigsaw_mil.cli.main import main

sys.exit(main())
