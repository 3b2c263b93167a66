import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import SAMPLES

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.cli.main import main
from napari_jigsaw_mil.encoders.encoder import Encoder

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, one worker takes all windows, which would otherwise compete for the keyboard."""
    for item in items:
        if item.path.parent.name == "gui":
            item.add_marker(pytest.mark.xdist_group("gui"))


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keep the tests out of the user's cache and reviews."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JIGSAW_MIL_CACHE", "JIGSAW_MIL_REVIEWS"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real slides and tables."""
    if not (folder := os.environ.get("JIGSAW_MIL_TEST_DATA")):
        pytest.skip("needs real data: set JIGSAW_MIL_TEST_DATA (see docs/architecture.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def run(tmp_path_factory, own_folders):
    """The default model, trained on the sample slides with the real encoder."""
    slides = SAMPLES / "slides"
    return jm.train(slides, tmp_path_factory.mktemp("run"), labels=slides / "labels.csv", folds=3)


@pytest.fixture
def cli(capsys):
    """Run the command in this process. Returns its exit status and all that it printed."""

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def encoded(monkeypatch):
    """A function that returns how many tiles the real encoder has seen since it was last called."""
    sizes, encode = [], Encoder.__call__
    monkeypatch.setattr(
        Encoder, "__call__", lambda self, tiles: sizes.append(len(tiles)) or encode(self, tiles)
    )
    return lambda: sum(sizes.pop() for _ in range(len(sizes)))
