"""Workspace transactions that both users and the PM issue."""
