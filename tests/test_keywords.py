import runpy
from typing import get_type_hints

import pytest
from support import ROOT

from napari_jigsaw_mil import keywords
from napari_jigsaw_mil.verbs import VERBS, options_of


@pytest.mark.parametrize("verb", VERBS)
def test_each_option_of_a_verb_is_an_optional_keyword(verb):
    typed = getattr(keywords, f"{verb.title()}Options")
    assert set(get_type_hints(typed)) == typed.__optional_keys__ == set(options_of(verb))


def test_the_keywords_have_todays_types():
    script = runpy.run_path(str(ROOT / "scripts" / "options.py"))
    written = script["KEYWORDS"].read_text("utf-8")
    assert script["keywords_module"]() == written, "run scripts/options.py"
