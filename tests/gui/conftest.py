import pytest
from support import feature_cohort

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.commands.doctor import has_display


@pytest.fixture(scope="session")
def bags_run(tmp_path_factory):
    """A run on eight small bags, which lie beside it in the folder ``in``."""
    folder = tmp_path_factory.mktemp("bags")
    return jm.train(feature_cohort(folder / "in", (4, 4)), folder / "run", folds=2, epochs=1)


@pytest.fixture
def ui(request, tmp_path):
    """A real, visible napari window, and a user to work it."""
    if not has_display():
        pytest.skip("needs a display: run scripts/test, or pytest under xvfb-run")
    from driver import Driver
    from qtpy.QtCore import QSettings

    QSettings.setPath(
        QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path / "settings")
    )
    driver = Driver(request.getfixturevalue("make_napari_viewer")(show=True))
    yield driver
    driver.stop()
