"""Loading of the config and the specialists, and validation of a plan against them."""
