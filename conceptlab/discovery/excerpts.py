"""The parts of inputs that show a concept best, and the whole examples that a model needs made from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conceptlab.data import batches

_ENOUGH_LEVELS = 50  # over which whole pixel values lose nothing that shows


@dataclass(frozen=True, eq=False)
class Excerpts:
    batch: batches.Batch  # the inputs, with the excerpts in the place of their part at `key`
    key: Any
    margins: np.ndarray  # examples x axes x 2: what was cut off either end
    from_files: bool

    @classmethod
    def of(cls, batch: batches.Batch, key: Any, parts: np.ndarray, from_files: bool, margins: Any = None) -> "Excerpts":
        if (
            from_files
            and parts.ndim == 4
            and 0 <= parts.min() < float(parts.max()) - _ENOUGH_LEVELS
            and parts.max() < 255.5
        ):
            parts = parts.round().astype(np.uint8)  # as they would be exported
        margins = np.zeros((len(parts), parts.ndim - 1, 2), int) if margins is None else np.array(margins)
        return cls(batches.with_part(batch, key, parts), key, margins, from_files)

    @property
    def parts(self) -> np.ndarray:
        return batches.part_at(self.batch, self.key)

    def __len__(self) -> int:
        return len(self.margins)

    def __getitem__(self, rows: Any) -> "Excerpts":
        return replace(self, batch=batches.take(self.batch, rows), margins=self.margins[rows])

    def filled(self) -> batches.Batch:
        """Each is mirrored out to the input's size. Enlarged, it would have another scale and place than it had."""
        if not self.margins.any():
            return self.batch
        whole = [np.pad(part, margins, "symmetric") for part, margins in zip(self.parts, self.margins, strict=True)]
        return batches.with_part(self.batch, self.key, np.stack(whole))

    def fields(self) -> dict[str, Any]:
        structure, arrays = batches.storable(self.batch)
        fields = {"structure": structure, "key": self.key, "margins": self.margins, "from_files": self.from_files}
        return fields | {f"part {index}": array for index, array in enumerate(arrays)}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Excerpts":
        arrays = [fields[f"part {index}"] for index in range(max(len(fields["structure"][1]), 1))]
        return cls(
            batches.from_stored(fields["structure"], arrays), fields["key"], fields["margins"], fields["from_files"]
        )
