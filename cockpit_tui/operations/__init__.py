"""The entry points that the command line and the control room share."""
