"""The shared SQLite store of one repository."""
