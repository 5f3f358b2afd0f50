"""Durable calls to workers, and the briefs that they are given."""
