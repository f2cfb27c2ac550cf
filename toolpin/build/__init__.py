"""Compiling source packages and recipes, through one launcher and into one store."""
