"""A corner shop's till."""
