"""Tell which of two classes is the positive one, from the ways in which labs name them."""

import os
import re
from collections import Counter

from napari_jigsaw_mil.tables.table import normalise_text

# How positive a word is. At -2 and below it is the negative class, whatever the other is called.
_WORDS = {
    -3: "- neg negative negativ negatif négatif negativo normal healthy control controls ctrl wt "
    "wild wildtype absent false undetected nein",
    -2: "benign benigne bénin benigno mss pmmr mmrp alive living nonneoplastic nontumor nontumour",
    -1: "low lo lg lgd lowgrade msil stable proficient intact retained preserved survivor "
    "survived censored good favorable favourable reactive indolent bas niedrig",
    1: "high hi hg hgd highgrade msi msih dmmr mmrd unstable instable deficient loss lost dead "
    "deceased died poor bad aggressive élevé haut hoch mut mutant mutated mutation altered amp "
    "amplified methylated detected present abnormal case cases disease diseased lesion tumor "
    "tumour cancer carcinoma malignant maligne malin maligno neoplastic metastasis metastatic "
    "recurrence relapse dysplasia",
    3: "+ pos positive positiv positif positivo yes true ja oui",
}
_WEIGHTS = {word: weight for weight, words in _WORDS.items() for word in words.split()}
_NEGATIONS = {"no", "non", "not", "none", "without", "free", "never", "sans", "kein", "ohne"}
# Abbreviations that say something only as a pair: the negative one first.
_PAIRS = {
    *(("0", "1"), ("-1", "1"), ("-1", "+1"), ("0", "+"), ("n", "y"), ("n", "p"), ("f", "t")),
    *(("n", "t"), ("l", "h"), ("nr", "r"), ("without", "with"), ("wo", "w")),
}
_WORD = re.compile(r"[^\W\d_]+|\d+|\+|-(?=$|[\s)/,_])")


def rank_pair(first: str, second: str) -> tuple[bool, bool]:
    """Return whether the first class is the positive one, and whether the names settle that.

    Where they say nothing, the second is taken.
    """
    first, second = _spelled_out(first), _spelled_out(second)
    if _is_opposite(first, second):
        return False, True
    if _is_opposite(second, first):
        return True, True
    words = [Counter(_WORD.findall(name)) for name in (first, second)]
    weights = [_weight(set(words[0] - words[1])), _weight(set(words[1] - words[0]))]
    if not any(weights):  # Words may be run together, as in IDHwt and IDHmut.
        weights = [_WEIGHTS.get(ending, 0) for ending in _endings(first, second)]
    low, high = sorted(weights)
    return weights[0] > weights[1], low < 0 < high or (low <= -2 and high >= -1)


def _spelled_out(name: str) -> str:
    name = re.sub("[−–—‐]", "-", normalise_text(name))
    name = re.sub(r"([-+])ve\b", r"\1", name)
    # That is the name of a disease, not the absence of one.
    return re.sub(r"(triple|gram)[\s_-]*neg(ative)?", r"\1", name)


def _endings(first: str, second: str) -> tuple[str, str]:
    shared = len(os.path.commonprefix([first, second]))  # noqa: RUF071
    return first[shared:], second[shared:]


def _is_opposite(negative: str, positive: str) -> bool:
    """Tell whether two names are a known pair, or one is the other's denial."""
    stem = negative[: -len(_endings(negative, positive)[0]) or None]
    # N0 and N1 are such a pair, but not 10 and 11, nor "colon" and "colot".
    if (negative, positive) in _PAIRS or (
        _endings(negative, positive) in _PAIRS
        and not stem[-1:].isdigit()
        and (negative[-1].isdigit() or not stem[-1:].isalpha())
    ):
        return not stem.endswith(".")
    # Non-responders are the negative class, but non-survivors the positive one.
    if _denies(negative, positive):
        return _weight(set(_WORD.findall(positive))) >= 0
    return _denies(positive, negative) and _weight(set(_WORD.findall(negative))) < 0


def _denies(denial: str, name: str) -> bool:
    words, plain = _WORD.findall(denial), "".join(_WORD.findall(name)).removeprefix("with")
    for position, word in enumerate(words):
        shorn = "" if word in _NEGATIONS else re.sub("^(non|not|no|un)", "", word)
        rest = "".join([*words[:position], shorn, *words[position + 1 :]])
        if shorn != word and rest == plain:
            return True
    return False


def _weight(words: set[str]) -> int:
    """Weigh the words that one name has and the other lacks."""
    weights = [_WEIGHTS[word] for word in words if word in _WEIGHTS]
    if {-3, 3} <= set(weights):
        return 0
    # A negative word governs the rest: "benign tumour" and "low-grade dysplasia".
    weight = max(weights, key=lambda weight: (abs(weight), -weight), default=0)
    if not words & _NEGATIONS:
        return weight
    if weight:
        return -2 if weight > 0 else 1
    return -2 if words <= _NEGATIONS else -1
