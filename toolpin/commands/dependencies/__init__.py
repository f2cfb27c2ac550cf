"""`add`, `remove`, `update` and `lock`. Each leaves a consistent workspace, or changes nothing."""
