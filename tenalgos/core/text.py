"""Users' text in what is printed."""


def printable(value: object) -> str:
    """With control characters escaped, so that a name cannot start a line or drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
