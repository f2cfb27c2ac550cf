"""Reading conda channels and downloading files."""
