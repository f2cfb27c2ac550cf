"""Reading and editing `pixi.toml`, or pixi's tables in a `pyproject.toml`."""
