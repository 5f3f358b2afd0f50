"""The coordinator. Models plan, write and judge; this code schedules, supervises and merges."""
