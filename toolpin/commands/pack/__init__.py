"""`toolpin pack` and `toolpin unpack`: one archive for a machine with no network."""
