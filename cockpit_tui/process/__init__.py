"""Launching, sandboxing, reading and terminating process trees."""
