"""uv, which resolves PyPI requirements and installs wheels.

Workaround: pixi resolves PyPI packages only once conda's are fixed, and cannot be told what a
source package requires. So toolpin asks uv itself. No fix is known.
"""
