"""Which settings each command uses, and which of a stored model's or run's it may change."""

from collections.abc import Sequence
from dataclasses import dataclass

from somrpm.config.schema import APPLYING, Config, ReductionConfig


@dataclass(frozen=True)
class Scope:
    """Which keys a command ignores and which it may change, by how they start.

    A key that is in neither list stays as an earlier command left it.
    """

    unused: tuple[str, ...]  # they mean nothing to this command
    free: tuple[str, ...] = ("",)
    earlier_command: str = "train"

    def remedy(self, key: str) -> str:
        """Name the command that can change a key which this one cannot."""
        recolors = self.earlier_command == "train" and key.startswith(("rpm.", "color."))
        return "recolor" if recolors else self.earlier_command


def _keys(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


SOM = ("som.", "rpm.", "color.")
SOM_OUTPUTS = _keys("output", "similarity bmu distance neurons figures")
SCORING = _keys(
    "reduction",
    "test_label_field train_fraction split folds repeats block_size classifier neighbors",
)
ALL_BUT_INPUT = (
    "seed",
    "bands.",
    "preprocess",
    "denoise.",
    "savgol.",
    "baseline.",
    *SOM,
    "output.",
    "reduction.",
)
SCOPES = {
    "config": Scope(()),
    "info": Scope(ALL_BUT_INPUT),
    "run": Scope(("reduction.",)),
    "train": Scope(("output.", "reduction.")),
    "sweep": Scope((*SOM_OUTPUTS, *_keys("output", "format png report"), "reduction.")),
    "classify": Scope((*SOM, *SOM_OUTPUTS)),
    "reduce": Scope((*SOM, *SOM_OUTPUTS, *_keys("output", "format report model"), *SCORING)),
}
DESCRIBING_A_MODEL = Scope(("",))
APPLYING_A_SOM = Scope(("output.model", "reduction."), (*APPLYING, "color.shading"))
APPLYING_A_CLASSIFIER = Scope(
    (*SOM, *SOM_OUTPUTS, "output.report", "output.model"), APPLYING, "classify"
)
RECOLORING = Scope(("output.", "reduction."), ("seed", "rpm.", "color."))
METHODS_USING = {
    "ridge": {"lda", "dica", "svm-dica"},
    "metric_exponent": {"lda", "dica", "svm-dica"},
    "fisher_weight": {"dica", "svm-dica"},
    "svm_cost": {"svm-dica"},
    "svm_features": {"svm-dica"},
}
MOVABLE_INPUTS = ("keep_mask", "drop_mask", "dark", "white", "wavelengths")


def reducing(config: ReductionConfig, keys: Sequence[str]) -> Scope:
    """Return the scope of `reduce` and `classify`.

    These `reduction` keys are unused, and so are those that no chosen method has.
    """
    idle = [key for key, users in METHODS_USING.items() if users.isdisjoint(config.method)]
    return Scope(tuple(f"reduction.{key}" for key in (*keys, *idle)))


def reopening(config: Config) -> Scope:
    """Return the scope of a command on a finished run.

    A finished run's settings hold. Only the paths of the files that it read can change.
    """
    free = tuple(f"input.{name}" for name in MOVABLE_INPUTS if getattr(config.input, name))
    return Scope(("output.", "reduction."), free, "run")
