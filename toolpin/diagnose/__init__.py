"""Find the cause of a failed build, from an environment (doctor) or from a log (explain)."""
