"""All that is needed to build a network."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network.

    With an ``encoder``, which is then trained too, the ``features`` of a tile are its pixels.
    ``outputs`` counts the logits, which are ``centred`` where the task takes their softmax.
    """

    name: str
    features: int
    outputs: int
    width: int = 128
    layout: str = "neighbours"
    pooling: str = "attention"
    encoder: str | None = None
    instance_norm: bool = False
    centred: bool = True
