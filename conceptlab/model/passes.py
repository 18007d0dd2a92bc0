"""The function that a pass's graph is traced from, and the names of what it returns."""

from typing import Any

from keras import ops, tree

from conceptlab.model import backend
from conceptlab.model.measure import Measure
from conceptlab.model.network import Network, Site, Tap
from conceptlab.model.survey import Survey


def activation_entry(site: Site) -> str:
    return f"activation {site.path}:{site.call}"


def gradient_entry(site: Site) -> str:
    return f"gradient {site.path}:{site.call}"


def one_pass(
    network: Network, survey: Survey, sites: tuple[Site, ...], scores: tuple[str, ...], measure: Measure | None
) -> backend.Program:
    """A gradient is taken at a zero added to a layer's output. A "replacement" stands in at the first site."""
    layers, heads = survey.layers, survey.heads
    reads = {*scores, *(measure.reads if measure else ())}

    def flat(tensor: Any) -> Any:
        return ops.reshape(ops.cast(tensor, "float32"), (ops.shape(tensor)[0], -1))

    def forward(rows: dict[str, Any], zeros: dict[Site, Any]) -> dict[str, Any]:
        caught = {}

        def tap_at(site: Site) -> Tap:
            def tap(tensor: Any) -> Any:
                if "replacement" in rows and site == sites[0]:
                    tensor = ops.cast(ops.reshape(rows["replacement"], (-1, *layers[site].shape)), tensor.dtype)
                caught[site] = tensor + ops.cast(zeros[site], tensor.dtype) if site in zeros else tensor
                return caught[site]

            return tap

        tapped = [*sites, *(head.site for head in heads if head.site)]
        outputs = tree.flatten(network.tapped(rows["batch"], {site: tap_at(site) for site in tapped}))
        entries = {} if "replacement" in rows else {activation_entry(site): flat(caught[site]) for site in sites}
        for head in heads:
            if head.logits_entry in reads and head.logits_entry != head.output_entry:
                entries[head.logits_entry] = flat(head.logits(outputs[head.position], caught))
            if head.output_entry in reads:
                entries[head.output_entry] = flat(outputs[head.position])
        return entries

    def run(rows: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        if measure is None:
            return forward(rows, {})

        def total(zeros: list[Any]) -> tuple[Any, dict[str, Any]]:
            entries = forward(rows, dict(zip(sites, zeros, strict=True)))
            return ops.sum(measure.formula(entries, fixed["weights"])) * fixed["gain"], entries

        count = ops.shape(tree.flatten(rows)[0])[0]
        gradients, entries = backend.gradients(
            total, [ops.zeros((count, *layers[site].shape), "float32") for site in sites]
        )
        return entries | {
            gradient_entry(site): flat(one) / fixed["gain"] for site, one in zip(sites, gradients, strict=True)
        }

    return run
