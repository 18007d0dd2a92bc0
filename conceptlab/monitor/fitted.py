"""All that a monitor learns, and saves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conceptlab.monitor.detectors import Detector
from conceptlab.monitor.domain import Domain


@dataclass(frozen=True, eq=False)
class Fitted:
    domain: Domain
    places: Mapping[str, Any]  # the fields of each layer's `Place`, or None for the raw inputs
    inputs: Mapping[str, Any]  # the shapes and types that the model was given
    finder: Detector | None  # of an input's nearest references, if none of the domain's detectors will do
    rows: np.ndarray  # of the references, among the examples as given
    files: list[str]  # their paths, if they have any
    sample: Mapping[str, np.ndarray]  # summaries of held-out examples, one per group
    notes: tuple[str, ...]
    settings: Mapping[str, Any]

    @property
    def neighbours(self) -> Detector:
        return self.finder or [one for one in self.domain.detectors if one.kind == "neighbours"][-1]

    def fields(self) -> dict[str, Any]:
        kinds, arrays = self.domain.flat()
        finders, finder_arrays = Domain((self.finder,) if self.finder else (), {}).flat()
        parts: dict[str, Any] = {
            "domain": arrays,
            "finder": finder_arrays,
            "sample": dict(enumerate(self.sample[n] for n in self.places)),
        }
        flat = {f"{part}/{name}": array for part, members in parts.items() for name, array in members.items()}
        return vars(self) | {"domain": kinds, "finder": finders, "sample": None} | flat

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Fitted":
        def part(name: str) -> Domain:
            own = {key.partition("/")[2]: array for key, array in fields.items() if key.startswith(f"{name}/")}
            return Domain.from_flat(fields[name], own)

        return cls(
            domain=part("domain"),
            finder=next(iter(part("finder").detectors), None),
            sample={name: fields[f"sample/{index}"] for index, name in enumerate(fields["places"])},
            notes=tuple(fields["notes"]),
            **{name: fields[name] for name in ("places", "inputs", "rows", "files", "settings")},
        )
