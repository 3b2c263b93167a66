"""Figures as they are written."""

from collections.abc import Sequence


def estimate_text(value: float | None, bounds: Sequence[float] | None, form: str = ".3f") -> str:
    """Return a value with its interval."""
    if value is None:
        return "not defined"
    return f"{value:{form}}" + (f" ({bounds[0]:{form}} to {bounds[1]:{form}})" if bounds else "")


def p_text(p: float) -> str:
    """Return what follows the letter p."""
    return "< 0.0001" if p < 1e-4 else f"= {p:.2g}"
