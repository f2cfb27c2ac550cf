"""The program that a build runs in place of nvcc, gcc and g++.

It starts once for each file, without `site`, so all but `scripts` import no third-party package.
"""
