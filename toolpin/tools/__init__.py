"""Running pixi, uv and py-rattler's installer: their commands, messages and caches.

Code that exists only because of a fault in one of them starts with the word "Workaround". It names
the fault and the release that ends it. "No fix is known" refers to pixi's changelog up to 0.77.
"""
