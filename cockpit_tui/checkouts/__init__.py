"""The checkout pool, dependency setup and project detection."""
