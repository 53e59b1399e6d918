"""Writes a view to the file that a user named."""

from contrun.report.saving import check_target as check_target
from contrun.report.saving import save as save
