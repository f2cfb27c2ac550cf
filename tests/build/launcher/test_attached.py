"""What the launcher of an attached environment does to a link."""

import pytest

from toolpin.build.launcher import attached
from toolpin.build.launcher.settings import Attached

KNOWN = Attached([], ["/usr/include"], [], [], "specs")


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("-Wl,-rpath,/cache/env/lib", ""),
        ("-Wl,-rpath=/cache/env/lib:$ORIGIN", "-Wl,-rpath=$ORIGIN"),
        ("-Wl,-rpath -Wl,/cache/env/lib -Wl,-R/cache/env/x", ""),
        ("-Xlinker -rpath -Xlinker /cache/env/lib", ""),
        ("-Wl,-z,now,-rpath,/cache/env/lib", "-Wl,-z -Wl,now"),
        ("-Wl,-rpath-link,/cache/env/lib", "-Wl,-rpath-link -Wl,/cache/env/lib"),
        ("-Wl,-rpath,/cache/env/lib::", "-Wl,-rpath -Wl,/cache/env/lib::"),
        ("-B /conda/compiler_compat -Wl,--sysroot=/ -B /mine", "-B /mine"),
        ("-I/usr/include -isystem /usr/include/ -I/usr/include/eigen3", "-I/usr/include/eigen3"),
    ],
)
def test_a_library_keeps_no_trace_of_other_tools(given, left):
    linked = attached.completed("/cache/env", KNOWN, ["-shared", "a.o", *given.split()], False)
    assert linked[3:-2] == left.split()


def test_a_folder_that_torch_has_split_is_joined():
    linked = attached.completed(
        "/cache/env", KNOWN, ["a.o", "-shared", "-L/my", "env/lib", "-lc10"], False
    )
    assert linked[3:-2] == ["-L/my env/lib", "-lc10"]
