"""How long toolpin itself takes, beside its baselines in the same run."""
