"""Turns a study file into the library's arguments, asks, and writes the results."""

import json
import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import conceptlab as cl
from conceptlab.app import arguments, study_file
from conceptlab.app.study_file import Source
from conceptlab.app.terminal import load_keras, working
from conceptlab.data import archive
from conceptlab.errors import ConceptLabError, nearest, within

REPORT, JSON, CSV = "report.html", "results.json", "results.csv"
_TABLE_KEYS = ("files", "root", "texts", "features", "sheet", "header", "decimal")


@dataclass(frozen=True)
class Outcome:
    result: "cl.TCAVResult"
    expected: dict[Any, str]
    folder: Path


def run(path: Path, folder: Path | None = None, *, only_check: bool = False) -> Outcome | None:
    """`folder` overrides the study's own."""
    study, text = study_file.read(path)
    folder = folder or path.parent / Path(study.output.folder or f"{path.stem}-results").expanduser()
    _check_free(folder)
    # Relative paths, those in the user's own code too, start from the study file.
    with chdir(path.parent):
        with working("Finding the examples"):
            plan = _Plan(study)
        if plan.problems:
            raise study_file.mistakes_in(path, plan.problems)
        load_keras()
        from conceptlab.concepts.question import Question

        with working("Loading the model"):
            options = study.test.given()
            layers = options.pop("layers", None)
            question = Question(plan.inputs, concepts=plan.concepts, background=plan.background, **options)
            with within("[model]"):
                probe = arguments.probe(study.model.source, **plan.probe_options)
            if study.output.cache and not only_check:
                probe.keep_in(_cache_folder(study.output.cache))
            sitting = question.read(probe, layers)
            if only_check:
                question.check(sitting)
                return None
            result = question.answer(sitting)
    _make_folder(folder)
    archive.write_text(folder / JSON, json.dumps(result.to_dict(), indent=1))
    result.to_csv(folder / CSV)
    result.to_html(folder / REPORT, title=study.title, expect=plan.expected, study=text)
    return Outcome(result, plan.expected, folder)


def _check_free(folder: Path) -> None:
    """An earlier run's results are replaced, but never a file of the user's that has one of their names."""
    if not next(place for place in (folder, *folder.absolute().parents) if place.exists()).is_dir():
        raise ConceptLabError(f"Cannot put the results in {folder}: a file is in the way.")
    taken = [name for name in (JSON, CSV, REPORT) if (folder / name).exists()]
    if taken and not _is_a_result(folder / JSON):
        raise ConceptLabError(f"{folder / taken[0]} is not from an earlier run. Move it, or choose another folder.")


def _is_a_result(path: Path) -> bool:
    try:
        fields = json.loads(path.read_bytes())
        return "findings" in fields and "conceptlab" in fields["settings"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConceptLabError(f"Cannot make the folder {folder}: {error.strerror}.") from error


def _cache_folder(name: str) -> Path:
    if not (folder := Path(name).expanduser()).exists():
        _make_folder(folder)
        archive.write_text(folder / ".gitignore", "*\n")
    return folder


class _Plan:
    """Opens all that a study names, short of the model, and goes on past a mistake to find the next."""

    def __init__(self, study: study_file.Study) -> None:
        self.problems: list[str] = []
        self._study = study
        self._opened: dict[str, cl.Examples] = {}
        self.probe_options = study.model.given("measure", "batch_size")
        with self._noting("[model]"):
            arguments.check_model(study.model.source)
        with self._noting("[model]"):
            for name, text in study.model.given("preprocess", "resize").items():
                self.probe_options[name] = arguments.function_or_text(text)
            names = study.model.class_names
            self.probe_options["class_names"] = arguments.class_names(names) if isinstance(names, str) else names
        if study.table:
            found = len(self.problems)
            with self._noting("[table]"):
                self._table = self._examples(study.table, is_the_table=True)
            if len(self.problems) > found:  # all that rests on it would only say the same
                return

        data = study.data
        self.inputs: dict[Any, cl.Examples] = {}
        self._targets = {}
        for text, source in (data.targets or {str(data.target): data.inputs or Source()}).items():
            with self._noting("the target" + f" {text!r}" * bool(data.targets)):
                self._targets[text] = arguments.target(text, data.output, self.probe_options.get("class_names"))
            with self._noting(f"the inputs of {text!r}" if data.targets else "`inputs`"):
                self.inputs[self._targets.get(text)] = self._examples(source)
        with self._noting("`background`"):
            self.background = self._examples(data.background)
        self.concepts: list[cl.Concept] = []
        self.expected: dict[Any, str] = {}
        for number, entry in enumerate(study.concept, 1):
            with self._noting(f"[[concept]] {number}" + (f" ({entry.name})" if entry.name else "")):
                concept = self._concept(entry)
                self.concepts.append(replace(concept, name=entry.name or concept.name, adjust=entry.adjust))
                self._expect(self.concepts[-1].name, entry.expect)

    @contextmanager
    def _noting(self, place: str) -> Iterator[None]:
        try:
            yield
        except ConceptLabError as error:
            self.problems.append(f"In {place}: {error}")

    def _examples(self, source: Source, *, is_the_table: bool = False) -> "cl.Examples":
        key = source.model_dump_json()
        if key not in self._opened:
            examples = self._whole(source, is_the_table)
            examples = examples if source.where is None else examples.where(source.where)
            self._opened[key] = examples if source.limit is None else cl.Examples(examples, limit=source.limit)
        return self._opened[key]

    def _whole(self, source: Source, is_the_table: bool) -> "cl.Examples":
        options = source.given(*_TABLE_KEYS)
        if source.path is None and source.items is None:
            if is_the_table or self._study.table is None:
                raise ConceptLabError("Give a path." if is_the_table else "Give a path, or add a [table] to the study.")
            if extra := source.given(*_TABLE_KEYS, "groups"):
                raise ConceptLabError(f"`{next(iter(extra))}` belongs under [table], or beside a `path`.")
            return self._table
        if source.path is None:
            return cl.Examples(source.items, groups=arguments.function_or_text(source.groups))
        if source.items is not None:
            raise ConceptLabError("Give `path` or `items`, not both.")
        if re.search("[<>]|[=!]=", source.path) and not Path(source.path).exists():
            raise ConceptLabError(f'To give rows of the table, write {{ where = "{source.path}" }}.')
        limit = source.limit if source.where is None else None
        return arguments.examples_with(source.path, groups=source.groups, limit=limit, **options)

    def _concept(self, entry: study_file.Concept) -> "cl.Concept":
        versus = entry.versus and self._examples(entry.versus)
        if entry.builtin is not None:
            if taken := entry.options.keys() & {"name", "input"}:
                raise ConceptLabError(f"`{taken.pop()}` belongs beside `builtin`, not in `options`.")
            concept = cl.builtin(entry.builtin, input=entry.input, **entry.options)
            return concept if versus is None else replace(concept, versus=versus)
        if entry.swap is not None:
            return cl.Concept.from_edit(
                entry.name or " ".join(map(" to ".join, [*entry.swap.items()][:1])), entry.swap, entry.input
            )
        if entry.edit is not None:
            return arguments.edit(entry.name or arguments.name_of(entry.edit), entry.edit, entry.input)
        examples = self._examples(source := entry.examples or Source())
        if (column := entry.column or entry.where) is not None:
            return examples.concept(column)
        if not (name := entry.name or source.where or (source.path and arguments.name_of(source.path))):
            raise ConceptLabError("Give it a `name`.")
        return cl.Concept(name, examples, versus=versus)

    def _expect(self, concept: str, expected: Any) -> None:
        from conceptlab.model.targets import label

        if isinstance(expected, str):
            self.expected[concept] = expected
        for text, verdict in expected.items() if isinstance(expected, dict) else ():
            if text not in self._targets:
                raise ConceptLabError(f"`expect` names {text!r}, which is no target: {nearest(text, self._targets)}.")
            self.expected[label(self._targets[text]), concept] = verdict
