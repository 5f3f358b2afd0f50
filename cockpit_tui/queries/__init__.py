"""Read-only projections of the workspace."""
