"""The tabs of the run screen, and the panes that only they use."""
