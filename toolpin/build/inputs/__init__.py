"""What shapes a source package's wheel besides its locked source and its toolchain.

Whatever a build can read is among its inputs, or out of its reach. A build's record lists them by
name, with a digest for each one that existed.
"""
