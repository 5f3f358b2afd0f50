"""The event loop of a run, with its startup, shutdown and final report."""
