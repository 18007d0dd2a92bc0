"""One concept test, put to several models."""

from collections.abc import Mapping
from typing import Any

from conceptlab.concepts.agreement import ComparisonResult
from conceptlab.concepts.question import Question
from conceptlab.errors import ConceptLabError, within
from conceptlab.model.probe import as_probe


def compare(
    models: Any, inputs: Any, *, target: Any = None, concepts: Any, background: Any, layers: Any = None, **options: Any
) -> ComparisonResult:
    """Do these models, such as seeds, folds, or those before and after a fix, use the concepts alike?

    Args:
        models: A dict from names to Keras models or Probes, or a list of them.
        layers: The same for every model, or a dict by the model's name.
        options: These and the other arguments are those of `tcav`. `alpha` holds for all the models together.
    """
    if isinstance(models, list | tuple):
        models = {f"model {number}": model for number, model in enumerate(models, 1)}
    if not isinstance(models, Mapping) or len(set(map(str, models))) < max(len(models), 2):
        raise ConceptLabError("models must be a list of two or more models, or a dict that gives each its own name.")
    if isinstance(layers, Mapping) and layers.keys() != models.keys():
        raise ConceptLabError(f"layers has the names {list(layers)}, and the models are {list(models)}.")
    chosen = layers if isinstance(layers, Mapping) else dict.fromkeys(models, layers)
    question = Question(inputs, target=target, concepts=concepts, background=background, **options)
    for name, model in models.items():
        with within(repr(name)):
            as_probe(model).feed(chosen[name])  # a mistake about the last model should not wait for the others
    results = {}
    for name, model in models.items():
        with within(repr(name)):
            results[str(name)] = question.answer(question.read(as_probe(model), chosen[name]), looks=len(models))
    return ComparisonResult(results)
