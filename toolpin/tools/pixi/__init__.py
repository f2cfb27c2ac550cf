"""pixi, which locks conda packages, checks a lock and runs tasks."""
