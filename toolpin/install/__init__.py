"""Making a prefix match the lock, and checking that it does."""
