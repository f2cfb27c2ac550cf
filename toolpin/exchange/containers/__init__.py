"""`toolpin export dockerfile` and `apptainer`."""
