"""The questions asked so far: each is added to the study file, and its answer is kept beside it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
import xxhash

import conceptlab as cl
from conceptlab import progress
from conceptlab.app import study_file
from conceptlab.app.study_plan import Plan
from conceptlab.app.workbench.shelf import Shelf
from conceptlab.concepts import reporting
from conceptlab.concepts.series import Posed, Series, together
from conceptlab.data import archive
from conceptlab.data.containers import read_text
from conceptlab.errors import ConceptLabError, UnknownCovariateError


@dataclass(frozen=True, eq=False)
class Asked:
    number: int
    target: str  # as the study file names it
    concept: str
    answer: "cl.TCAVResult | None"  # None if the model, the data or the settings have changed since


class Questions:
    """`setup` tells this model and these settings from any others."""

    def __init__(
        self, path: Path, text: str, folder: Path, setup: str, plan: Plan, series: Series, shelf: Shelf
    ) -> None:
        self._path, self._text, self._folder, self._setup = path, text, folder, setup
        self._plan, self._series, self._shelf = plan, series, shelf
        self.asked: list[Asked] = []
        for number, ((target, name), concept) in enumerate(plan.questions.items(), 1):
            answer = None
            with suppress(ConceptLabError):  # asking again shows the cause
                answer = concept and cl.load(self._file(number, target, name, self._pose(target, concept)))
            self.asked.append(Asked(number, target, name, answer))

    def find(self, target: str, concept: str) -> Asked | None:
        return next((one for one in self.asked if (one.target, one.concept) == (target, concept)), None)

    def ask(self, target: str, name: str) -> None:
        """The same question keeps its number. One that fails or is cancelled has shown nothing, and gets none."""
        known = self.find(target, name)
        number = known.number if known else len(self.asked) + 1
        with self._shelf.asking_about(name) as concept:
            posed = self._pose(target, concept)
            answer = self._series.answer(posed, number)
            progress.report("Saving the answer", 0, 0)
            archive.make_folder(self._folder)
            answer.save(self._file(number, target, name, posed))
            if not known:
                self._add_to_the_study({"target": target, "name": name, **self._shelf.definition(name)})
        self.asked = [*self.asked[: number - 1], Asked(number, target, name, answer), *self.asked[number:]]

    def rehearse(self, target: str) -> None:
        with suppress(ConceptLabError):  # a real question will name what is wrong
            reporting.report(self._series.rehearse(self._plan.targets[target]), None, {}, "")  # loads the plotting too

    def run_ahead(self, target: str, name: str) -> None:
        with suppress(ConceptLabError):
            self._series.run_ahead(self._plan.targets[target], self._shelf.concept(name))

    def report(self, title: str | None) -> str:
        if not (answers := [one.answer for one in self.asked if one.answer]):
            raise ConceptLabError("There is nothing to report yet. Ask a question first.")
        return reporting.report(together(answers, len(self.asked)), title, {}, self._text).html()

    def _pose(self, target: str, concept: "cl.Concept") -> Posed:
        try:
            return self._series.pose(self._plan.targets[target], concept)
        except UnknownCovariateError as error:
            raise ConceptLabError(f"{error.args[0]}. To ask without that, untick “Hold … equal”.") from error

    def _file(self, number: int, target: str, name: str, posed: Posed) -> Path:
        """Named after all that the answer rests on, so that it is never shown for anything else."""
        study, facts = posed.sitting.study, []
        for one in (*study.comparisons, *study.comparisons[0].estimated):
            known = None if one.covariates is None else one.covariates.to_csv()
            edited = [pairs.edited.source.digests for pairs in one.input_pairs]
            facts.append([one.examples.ids.tolist(), one.kept.tolist(), one.amounts.tolist(), known, edited])
        sets = [(one.ids.tolist(), one.groups.tolist()) for one in (*study.sets, study.comparisons[0].others)]
        basis = ascii([self._setup, target, name, self._shelf.definition(name), sets, facts])
        return self._folder / f"{number:03}-{xxhash.xxh3_64_hexdigest(basis.encode())}.cl"

    def _add_to_the_study(self, keys: dict[str, Any]) -> None:
        """At its end, so that all the user wrote stays as it is."""
        if read_text(self._path) != self._text:
            raise ConceptLabError(f"{self._path.name} was changed while the workbench ran. Start the workbench again.")
        table = tomlkit.table()
        for key, value in keys.items():
            short = value["path"] if key in ("examples", "versus") and list(value) == ["path"] else value
            table[key] = _inline(short) if isinstance(short, dict) else short
        addition = "\n" * (2 - self._text.endswith("\n")) + f"[[question]]\n{tomlkit.dumps(table)}"
        study_file.parse(self._text + addition, self._path)
        content = self._path.read_bytes()
        with archive.replacing(self._path) as file:
            file.write(content + addition.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode())
        self._text += addition


def _inline(keys: dict[str, Any]) -> Any:
    (table := tomlkit.inline_table()).update(keys)
    return table
