"""A model that the user has chosen, and that a background thread can load."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from napari_jigsaw_mil.training.model import Model

MODEL_TIP = "A trained model: the model.safetensors of a run."


@dataclass(frozen=True)
class ModelChoice:
    """Results with the same ``key`` replace each other."""

    key: str
    title: str
    file: Path
    load: Callable[[], "Model"]

    @classmethod
    def of(cls, path: Path) -> Self:
        """Choose a model file, or the model of a run's folder."""
        file = path / "model.safetensors" if path.is_dir() else path

        def load() -> "Model":
            from napari_jigsaw_mil.training.model_file import load_model

            return load_model(file)

        title = file.parent.name if file.stem == "model" else file.stem
        return cls(key=str(file), title=title, file=file, load=load)
