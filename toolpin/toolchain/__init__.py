"""Which versions work together: the facts, the rules and the request. It does no I/O."""
