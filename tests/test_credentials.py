"""Secrets in URLs."""

import pytest

from toolpin import console, credentials


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@example.org/a", "https://***@example.org/a"),
        ("https://example.org/t/ab-12345678/c", "https://example.org/t/***/c"),
        (
            "`https://example.org/a.whl?se=1&sig=f0` failed",
            "`https://example.org/a.whl?***` failed",
        ),
        ("git+https://example.org/a?rev=v1#f", "git+https://example.org/a?rev=v1#f"),
        ('["https://example.org","me@example.org"]', '["https://example.org","me@example.org"]'),
    ],
)
def test_a_message_hides_what_an_export_leaves_out(text, shown):
    assert console.printable(text) == shown
    assert (credentials.public(text) == text) == (shown == text)
