"""Judging a change by running chosen tests against chosen source."""
