"""Flows that change a run's branch at the user's request: revert and sync."""
