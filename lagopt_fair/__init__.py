"""Release a table as a representation that stays useful, and tells little of sex, race or age.

The names load on first use, so that the command line can answer --help without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._audit import Audit as Audit
    from ._audit import Finding as Finding
    from ._audit import audit as audit
    from ._estimator import FairEncoder as FairEncoder
    from ._evidence.downstream import Gaps as Gaps
    from ._features import TableWarning as TableWarning
    from ._fit.verdict import LimitNotMetError as LimitNotMetError
    from ._fit.verdict import LimitWarning as LimitWarning
    from ._fit.verdict import Verdict as Verdict
    from ._measures.gaps import group_gaps as group_gaps
    from ._measures.information import Information as Information
    from ._measures.information import information as information
    from ._model.encoder import Encoded as Encoded
    from ._model.encoder import Encoder as Encoder
    from ._model.task import Rows as Rows
    from ._model.task import Task as Task
    from ._report import write_report as write_report
    from ._sweep import Sweep as Sweep
    from ._sweep import sweep as sweep
    from ._table import ReadOptions as ReadOptions
    from ._table import Table as Table
    from ._terms.gaps import OddsGap as OddsGap
    from ._terms.gaps import OpportunityGap as OpportunityGap
    from ._terms.gaps import ParityGap as ParityGap
    from ._terms.leakage import Leakage as Leakage
    from ._terms.leakage import OddsLeakage as OddsLeakage
    from ._terms.leakage import OpportunityLeakage as OpportunityLeakage
    from ._terms.measured import Accuracy as Accuracy
    from ._terms.measured import Rate as Rate
    from ._terms.objectives import LabelLoss as LabelLoss
    from ._terms.objectives import Reconstruction as Reconstruction

_EXPORTS = {
    "_audit": ["Audit", "Finding", "audit"],
    "_estimator": ["FairEncoder"],
    "_evidence.downstream": ["Gaps"],
    "_features": ["TableWarning"],
    "_fit.verdict": ["LimitNotMetError", "LimitWarning", "Verdict"],
    "_measures.gaps": ["group_gaps"],
    "_measures.information": ["Information", "information"],
    "_model.encoder": ["Encoded", "Encoder"],
    "_model.task": ["Rows", "Task"],
    "_report": ["write_report"],
    "_sweep": ["Sweep", "sweep"],
    "_table": ["ReadOptions", "Table"],
    "_terms.gaps": ["OddsGap", "OpportunityGap", "ParityGap"],
    "_terms.leakage": ["Leakage", "OddsLeakage", "OpportunityLeakage"],
    "_terms.measured": ["Accuracy", "Rate"],
    "_terms.objectives": ["LabelLoss", "Reconstruction"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOME)

    def __getattr__(name):
        if name not in _HOME:
            raise AttributeError(f"module 'lagopt_fair' has no attribute {name!r}")
        return getattr(import_module(f".{_HOME[name]}", __name__), name)

    def __dir__():
        return __all__
