"""Installing a locked environment."""
