"""The words after a magic."""

import pytest

from devexplorer.magics.options import Command, Option


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a b  # a comment", ["a", "b"]),
        ("a  # the demo's cells", ["a"]),
        ("""'run #1.json' "it's #2" # and a "comment" too""", ["run #1.json", "it's #2"]),
        ("a#b", ["a#b"]),
    ],
)
def test_a_comment_is_dropped_and_a_quoted_hash_is_kept(line, words):
    command = Command("list words", print, Option("words", "any words", "WORD...", nargs="*"))
    assert command.parse(line) == {"words": words}
