"""All that toolpin knows of pixi and uv: how to run them, their messages and their caches."""
