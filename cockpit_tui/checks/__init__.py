"""Running checks, comparing test results, guarding diffs and merging changes."""
