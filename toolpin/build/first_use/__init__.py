"""Building ahead what a loader would compile at first use.

The loader runs once, and the launcher keeps its compiled files. At first use it runs as always,
finds each of them, and only links.
"""
