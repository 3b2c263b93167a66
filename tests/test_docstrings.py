"""The examples in the docstrings of the public names run as they are written."""

import doctest
import shutil

import pytest
from support import SAMPLES

import napari_jigsaw_mil as jm


def examples_of(name):
    return [test for test in doctest.DocTestFinder().find(getattr(jm, name)) if test.examples]


@pytest.mark.parametrize("name", [name for name in jm.__all__ if examples_of(name)])
def test_the_examples_of_a_public_name_run(name, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    report = []
    for example in examples_of(name):
        example.globs = {}  # An example has only what it imports, as a user's script does.
        runner.run(example, out=report.append)
    assert not runner.failures, "".join(report)
