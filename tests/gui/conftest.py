import pytest

from napari_jigsaw_mil.pipeline.doctor import has_display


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
