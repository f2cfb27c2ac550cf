"""One archive that takes a workspace to a machine with no network."""
