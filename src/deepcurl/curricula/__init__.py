"""Curriculum schedules, subset selection, and the design and statistics of their comparison."""
