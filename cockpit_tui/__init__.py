"""Cockpit: a terminal control room for teams of AI coding agents."""
