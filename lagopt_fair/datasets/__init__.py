"""Public data sets that ship with the package. CREDIT.md, beside this file, gives sources and licence."""

from lagopt_fair.datasets._adult import load_adult, load_paper_adult
from lagopt_fair.datasets._german import load_german

__all__ = ["load_adult", "load_german", "load_paper_adult"]
