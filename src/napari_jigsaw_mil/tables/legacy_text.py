"""Keep text that was read in the wrong encoding from becoming a class."""

import re
from contextlib import suppress

from napari_jigsaw_mil.errors import AmbiguousError

ASSUMED_ENCODING = "cp1252"
_USUAL_ENCODINGS = ("cp1252", "mac-roman", "cp1250", "cp1251", "gbk", "big5", "cp932", "cp949")
_SMALL, _CAPITAL = "[ß-öø-ÿœ]", "[À-ÖØ-ÝŒ]"
# Where western European text departs from ASCII: accents beside plain letters, and a few signs.
_WESTERN = re.compile(
    rf"(?<=[A-Za-z]){_SMALL}{{1,2}}|{_SMALL}{{1,2}}(?=[A-Za-z])"
    rf"|(?<=[A-Z])(Ç[ÃÕ]|{_CAPITAL})|(?<![a-z]){_CAPITAL}(?=[A-Za-z])"
    r"|\b[àèéåÀ]\b|(?<=m)[²³]|[°ºª±µ×–—‘’“”®\xa0]"
)
_LONG_RUN = re.compile(r"[^\x00-\x7f]{3}")


def reads_as_western(text: str) -> bool:
    """Tell whether Windows-1252 made words of some bytes: ``bénin``, but not ``bŽnin``."""
    return not _LONG_RUN.search(text) and _WESTERN.sub("", text).isascii()


def ask_encoding(problem: str, data: bytes) -> AmbiguousError:
    """Return the question of which encoding some bytes are in, with a word as each reads it."""
    word = re.search(rb"[A-Za-z]{0,12}[\x80-\xff][A-Za-z\x80-\xff]{0,23}", data)
    readings = {}
    for encoding in _USUAL_ENCODINGS:
        with suppress(UnicodeDecodeError):
            data.decode(encoding)
            readings[encoding] = word[0].decode(encoding, errors="ignore") if word else ""
    shown = ", ".join(f"{encoding} ({sample!r})" for encoding, sample in readings.items())
    return AmbiguousError(
        f"{problem} Save it as CSV UTF-8, or give the --encoding that reads right: {shown}.",
        "encoding",
        list(readings),
    )
