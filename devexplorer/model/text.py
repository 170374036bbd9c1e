"""Makes text from outside safe to store and to print."""


def valid_text(text: str) -> str:
    """Text that can be encoded: the lone surrogates of undecodable bytes become "?"."""
    return text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that they cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """`printable` for text whose line breaks are meant."""
    return "\n".join(map(printable, text.split("\n")))
