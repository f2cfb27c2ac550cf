"""Whether shared libraries would load in a Python, judged from their files alone."""
