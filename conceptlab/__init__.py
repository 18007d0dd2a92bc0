"""Question a trained Keras model in human concepts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from conceptlab.errors import ConceptLabError, ExpectationError
from conceptlab.version import VERSION as __version__

if TYPE_CHECKING:
    from conceptlab.concepts.agreement import ComparisonResult
    from conceptlab.concepts.builtin import builtin
    from conceptlab.concepts.callback import ConceptCallback
    from conceptlab.concepts.cav import CAV, fit_cav
    from conceptlab.concepts.compare import compare
    from conceptlab.concepts.result import TCAVResult
    from conceptlab.concepts.spread import UncertaintyResult
    from conceptlab.concepts.tcav import tcav
    from conceptlab.concepts.uncertainty import uncertainty
    from conceptlab.data.concept import Concept
    from conceptlab.data.examples import Examples
    from conceptlab.discovery.concept import DiscoveredConcept
    from conceptlab.discovery.discover import discover
    from conceptlab.discovery.result import DiscoveryResult
    from conceptlab.model.probe import Probe
    from conceptlab.model.targets import Contrast, Output
    from conceptlab.monitor.monitor import DomainMonitor
    from conceptlab.monitor.result import DomainResult
    from conceptlab.saved import load

__all__ = [
    "CAV",
    "ComparisonResult",
    "Concept",
    "ConceptCallback",
    "ConceptLabError",
    "Contrast",
    "DiscoveredConcept",
    "DiscoveryResult",
    "DomainMonitor",
    "DomainResult",
    "Examples",
    "ExpectationError",
    "Output",
    "Probe",
    "TCAVResult",
    "UncertaintyResult",
    "__version__",
    "builtin",
    "compare",
    "discover",
    "fit_cav",
    "load",
    "tcav",
    "uncertainty",
]

# Imported on first use: Keras takes seconds to load, and fixes its backend as it does.
_HOMES = {
    "CAV": "concepts.cav",
    "ComparisonResult": "concepts.agreement",
    "Concept": "data.concept",
    "ConceptCallback": "concepts.callback",
    "Contrast": "model.targets",
    "DiscoveredConcept": "discovery.concept",
    "DiscoveryResult": "discovery.result",
    "DomainMonitor": "monitor.monitor",
    "DomainResult": "monitor.result",
    "Examples": "data.examples",
    "Output": "model.targets",
    "Probe": "model.probe",
    "TCAVResult": "concepts.result",
    "UncertaintyResult": "concepts.spread",
    "builtin": "concepts.builtin",
    "compare": "concepts.compare",
    "discover": "discovery.discover",
    "fit_cav": "concepts.cav",
    "load": "saved",
    "tcav": "concepts.tcav",
    "uncertainty": "concepts.uncertainty",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'conceptlab' has no attribute {name!r}")
    return getattr(import_module(f"conceptlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
