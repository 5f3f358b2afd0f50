"""The scheduler, a task's life cycle and its review."""
