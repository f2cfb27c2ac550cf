import pytest

from toolpin.build.launcher import debugging


@pytest.mark.parametrize(
    ("given", "is_nvcc", "wanted"),
    [
        ("-g0 -c a.cpp -DA=1,-s", False, "-c a.cpp -DA=1,-s -g"),
        ("-s -Wl,-s,--as-needed -Xlinker --strip-all a.o", False, "-Wl,--as-needed a.o"),
        ("-Xcompiler -O2,-ffile-prefix-map=/a=/b k.cu", True, "-Xcompiler -O2 k.cu -g -lineinfo"),
        ("-G -g k.cu", True, "-G -g k.cu"),
    ],
)
def test_lines_are_added_and_nothing_takes_them_away(given, is_nvcc, wanted):
    assert debugging.with_lines(given.split(), is_nvcc=is_nvcc) == wanted.split()
