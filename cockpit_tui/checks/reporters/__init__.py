"""Reporters that run inside the test runners of the user's project."""
