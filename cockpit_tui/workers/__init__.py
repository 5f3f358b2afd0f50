"""The worker pool, and one adapter for each type of agent."""
