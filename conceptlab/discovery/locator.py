"""Finds a discovered concept in new inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.bank import Bank
from conceptlab.errors import ConceptLabError

if TYPE_CHECKING:
    from conceptlab.discovery.finder import Finder
    from conceptlab.model.probe import Probe


@dataclass(frozen=True, eq=False)
class Locator:
    """One layer's concepts. A saved one has lost its `probe`."""

    bank: Bank
    tops: np.ndarray  # each concept's full strength
    layer: str
    settings: Mapping[str, Any]  # the model's, and what the finder was set up with
    probe: "Probe | None" = field(default=None, repr=False)

    def locate(self, concept: int, inputs: Any, model: Any) -> Any:
        # Only now: opening a saved result does not load Keras.
        from conceptlab.discovery.factors import Factors
        from conceptlab.discovery.placing import restored
        from conceptlab.discovery.segments import Segments
        from conceptlab.model.probe import NO_LAYERS, as_probe
        from conceptlab.model.summaries import Place

        if (probe := self.probe if model is None else as_probe(model)) is None:
            raise ConceptLabError("A saved result does not hold the model. Pass it: locate(inputs, model=model).")
        settings = self.settings
        probe.check_same(settings, "The concept")
        feed = probe.feed()
        examples = feed.read(inputs, "the inputs").with_notes_as_warnings()
        runner = probe.runner(feed, [examples], NO_LAYERS, text_length=settings["text_length"])
        runner = runner.at({self.layer: Place(**settings["place"]).site(runner.network)})
        layout = restored(runner, examples, settings)
        if settings["method"] == "segments":
            return self.maps(Segments(runner, layout, examples, settings["grey"]), examples, concept)
        if layout.channels != self.bank.directions.shape[1]:
            raise ConceptLabError(
                "These inputs give the layer another width. Give inputs of the size that was searched."
            )
        return self.maps(Factors(runner, layout, settings["register"]), examples, concept)

    def maps(self, finder: "Finder", examples: ExampleSet, concept: int) -> Any:
        found = []
        for block in finder.blocks(examples):
            strengths = block.strengths(self.bank)[..., concept] / self.tops[concept]
            found.append(finder.maps(block.examples, np.minimum(strengths, 1)))
        return [one for some in found for one in some] if isinstance(found[0], list) else np.concatenate(found)

    def fields(self) -> dict[str, Any]:
        return vars(self.bank) | {"tops": self.tops, "layer": self.layer, "settings": self.settings}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Locator":
        bank = Bank(*(fields[name] for name in Bank.__dataclass_fields__))
        return cls(bank, fields["tops"], fields["layer"], fields["settings"])
