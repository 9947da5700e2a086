"""Release a table as a representation that stays useful, and tells little of sex, race or age.

The names load on first use, so that the command line can answer --help without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._audit import Audit as Audit
    from ._audit import Finding as Finding
    from ._audit import audit as audit
    from ._classifier import FairClassifier as FairClassifier
    from ._estimator import FairEncoder as FairEncoder
    from ._evidence.downstream import Gaps as Gaps
    from ._features.task import Rows as Rows
    from ._features.task import Task as Task
    from ._forms.gaussian.encoder import Encoder as Encoder
    from ._forms.gaussian.gaps import OddsGap as OddsGap
    from ._forms.gaussian.gaps import OpportunityGap as OpportunityGap
    from ._forms.gaussian.gaps import ParityGap as ParityGap
    from ._forms.levels.frozen import FittedOnOtherRows as FittedOnOtherRows
    from ._measures.gaps import group_gaps as group_gaps
    from ._measures.information import Information as Information
    from ._measures.information import information as information
    from ._release.record import FileCheck as FileCheck
    from ._release.record import FileRecord as FileRecord
    from ._release.refusal import FileRefusedError as FileRefusedError
    from ._report import write_data_sheet as write_data_sheet
    from ._report import write_report as write_report
    from ._sweep import Sweep as Sweep
    from ._sweep import sweep as sweep
    from ._table.frame import TableWarning as TableWarning
    from ._table.options import ReadOptions as ReadOptions
    from ._table.read import Table as Table
    from ._terms.encoded import Encoded as Encoded
    from ._terms.gap import ParityRatio as ParityRatio
    from ._terms.leakage import Leakage as Leakage
    from ._terms.leakage import OddsLeakage as OddsLeakage
    from ._terms.leakage import OpportunityLeakage as OpportunityLeakage
    from ._terms.measured import Accuracy as Accuracy
    from ._terms.measured import Rate as Rate
    from ._terms.objectives import LabelLoss as LabelLoss
    from ._terms.objectives import Reconstruction as Reconstruction
    from ._verdict import LimitNotMetError as LimitNotMetError
    from ._verdict import LimitWarning as LimitWarning
    from ._verdict import Verdict as Verdict

_EXPORTS = {
    "_audit": ["Audit", "Finding", "audit"],
    "_classifier": ["FairClassifier"],
    "_estimator": ["FairEncoder"],
    "_evidence.downstream": ["Gaps"],
    "_features.task": ["Rows", "Task"],
    "_forms.gaussian.encoder": ["Encoder"],
    "_forms.gaussian.gaps": ["OddsGap", "OpportunityGap", "ParityGap"],
    "_forms.levels.frozen": ["FittedOnOtherRows"],
    "_measures.gaps": ["group_gaps"],
    "_measures.information": ["Information", "information"],
    "_release.record": ["FileCheck", "FileRecord"],
    "_release.refusal": ["FileRefusedError"],
    "_report": ["write_data_sheet", "write_report"],
    "_sweep": ["Sweep", "sweep"],
    "_table.frame": ["TableWarning"],
    "_table.options": ["ReadOptions"],
    "_table.read": ["Table"],
    "_terms.encoded": ["Encoded"],
    "_terms.gap": ["ParityRatio"],
    "_terms.leakage": ["Leakage", "OddsLeakage", "OpportunityLeakage"],
    "_terms.measured": ["Accuracy", "Rate"],
    "_terms.objectives": ["LabelLoss", "Reconstruction"],
    "_verdict": ["LimitNotMetError", "LimitWarning", "Verdict"],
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
