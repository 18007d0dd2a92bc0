"""A Keras callback that asks a concept test as the model trains."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import keras
import pandas as pd

from conceptlab.concepts.question import Question, Sitting
from conceptlab.concepts.result import TCAVResult
from conceptlab.errors import ConceptLabError, check_whole_number
from conceptlab.model import targets
from conceptlab.model.probe import Probe
from conceptlab.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConceptCallback(keras.callbacks.Callback):
    """Logs each concept's effect during `fit`, so that a shortcut is seen as it is learned.

    The effect at the deepest tested layer goes into the logs as `concept/NAME`, for `History` and for
    any callback listed after this one.

    Args:
        probe: A Probe of the model being trained, where it needs `preprocess` or another option.
        every: Ask after every so many epochs, and after the last.
        verbose: Print a concept's sentence when it starts or stops mattering. By default, if `fit` prints.
        options: These and the other arguments are those of `tcav`. `alpha` holds for all of a fit's epochs together.
    """

    def __init__(
        self,
        inputs: Any,
        *,
        target: Any = None,
        concepts: Any,
        background: Any,
        layers: Any = None,
        probe: Probe | None = None,
        every: int = 1,
        verbose: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_whole_number("every", every, 1)
        if not (probe is None or isinstance(probe, Probe)):
            raise ConceptLabError(f"probe must be a Probe of the model being trained, not a {type(probe).__name__}.")
        self._question = Question(inputs, target=target, concepts=concepts, background=background, **options)
        self._layers, self._probe, self._every, self._verbose = layers, probe, every, verbose
        self._sitting: Sitting | None = None
        self._epoch, self._pending = 0, False  # the last that ended, and whether it is yet to be asked about
        self._flagged: dict[str, str] = {}
        self.results: dict[int, TCAVResult] = {}  # by epoch, counted from 1 as `fit` prints them

    def on_train_begin(self, logs: Any = None) -> None:
        if self._probe and self._probe.model is not self.model:
            raise ConceptLabError("The callback's probe is of another model than the one being trained.")
        if not (self._sitting and self._sitting.probe.model is self.model):
            self.results, self._flagged, self._epoch = {}, {}, 0
        self._sitting, self._pending = None, False
        if self.model.built:  # a mistake should stop the run now, not after the first epoch
            self._begin()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A second fit counts on from the first, though Keras starts again.
        self._epoch, self._pending = max(epoch, self._epoch) + 1, True
        # Loggers take their columns from the first epoch, so each is there in every one.
        labels = map(targets.label, self._question.targets)
        effects = {self._name(label, concept): math.nan for label in labels for concept in self._question.names}
        if (epoch + 1) % self._every == 0 or epoch + 1 == self.params["epochs"] or self.model.stop_training:
            effects |= self._ask()
        if logs is not None:
            logs.update({f"concept/{name}": effect for name, effect in effects.items()})

    def on_train_end(self, logs: Any = None) -> None:
        if self._pending:  # a callback listed after this one stopped the training
            self._ask()

    def to_frame(self, *, details: bool = False) -> pd.DataFrame:
        """A concept test's rows for each epoch."""
        if not self.results:
            raise ConceptLabError("The callback has no results yet. Pass it to `fit`.")
        frames = {epoch: result.to_frame(details=details) for epoch, result in self.results.items()}
        return pd.concat(frames, names=["epoch"]).reset_index("epoch").reset_index(drop=True)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each concept's effect at the deepest tested layer, epoch by epoch."""
        rows = self.to_frame(details=True).drop_duplicates(["epoch", "target", "concept"], keep="last")
        rows = rows.assign(name=list(map(self._name, rows["target"], rows["concept"])))
        return plots.over_epochs(rows, next(iter(self.results.values())).axis_title(), ax)

    @property
    def _looks(self) -> int:
        return math.ceil(self.params["epochs"] / self._every)

    def _begin(self) -> Sitting:
        self._sitting = self._question.read(self._probe or Probe(self.model), self._layers)
        self._question.check(self._sitting, self._looks)
        return self._sitting

    def _ask(
        self,
    ) -> dict[str, float]:
        sitting, epoch, self._pending = self._sitting or self._begin(), self._epoch, False
        self.model  # noqa: B018 (under JAX, this puts the newest weights back into the model)
        try:
            result = self._question.answer(sitting, looks=self._looks, illustrated=False)
        except ConceptLabError as error:
            # The question was checked at the start, so the weights are at fault. That must not end the training.
            warnings.warn(f"No concept test after epoch {epoch}: {error}", stacklevel=2)
            return {}
        finally:
            sitting.probe.forget()
        self.results[epoch] = result
        for statement in result.statements():
            name, verdict = self._name(statement.lead.target, statement.lead.concept), statement.lead.verdict
            flag = verdict if verdict in ("raises", "lowers") else ""
            if flag != self._flagged.get(name, "") and (
                self.params.get("verbose") if self._verbose is None else self._verbose
            ):
                print(f"\nEpoch {epoch}: {statement}")
            self._flagged[name] = flag
        return {self._name(row.target, row.concept): row.effect for row in result.findings}

    def _name(self, target: int | str, concept: str) -> str:
        return f"{target}/{concept}" if len(self._question.targets) > 1 else concept
