"""What `augtune report` says about a sweep, as data, text and tables."""

from search.report.contents import Report, report_of

__all__ = ["Report", "report_of"]
