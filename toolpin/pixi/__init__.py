"""All that toolpin knows of pixi and uv: how to run them, their messages and their caches.

Code that exists only because of a fault in pixi starts with the word "Workaround". It names the
fault and the release that ends it. "No fix is known" refers to pixi's changelog up to 0.77.
"""
