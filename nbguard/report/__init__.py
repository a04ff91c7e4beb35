"""What a diagnosis is made of: frozen plain data, with its text and JSON forms."""

from nbguard.report.guard_error import GuardError
from nbguard.report.model import Coverage, Environment, Finding, Location, Patch, Report, Safety, Severity

__all__ = ["Coverage", "Environment", "Finding", "GuardError", "Location", "Patch", "Report", "Safety", "Severity"]
