from toolpin.build.launcher import depfile


def test_every_rule_is_read_and_unescaped():
    text = b"a.o: a.c \\\n my\\ h$$x\\#.h\n\nc:d.h:\nb.o : b.cu \\\n\tc:d.h\n"
    assert depfile.prerequisites(text) == ["a.c", "my h$x#.h", "b.cu", "c:d.h"]
