"""The command line: arguments, batch output and exit codes."""
