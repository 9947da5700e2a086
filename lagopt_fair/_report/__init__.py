"""report.html: the verdict of a fit, for someone who has to sign it off."""

from .page import report_page, write_report

__all__ = ["report_page", "write_report"]
