"""What is known of PyPI's packages: names, locations, and the wheels of torch and its kin."""
