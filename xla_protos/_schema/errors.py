"""The errors and the one warning that the package raises."""

from google.protobuf import message


class Error(Exception):
    """The base of every error about a message's or a file's content."""

    __module__ = "xla_protos"


class DecodeError(Error, message.DecodeError):
    """Bytes, text, JSON or a file can't be read as the message."""

    __module__ = "xla_protos"


class EncodeError(Error, message.EncodeError):
    """A message can't be written."""

    __module__ = "xla_protos"


class UnknownFieldError(Error):
    """Going on would drop fields or enum values that the schema lacks."""

    __module__ = "xla_protos"


class ContentError(Error, ValueError):
    """A well-formed message contradicts itself, or holds no answer to the question."""

    __module__ = "xla_protos"


class NotFoundError(Error, KeyError):
    """A module has nothing with that name or id."""

    __module__ = "xla_protos"
    __str__ = Exception.__str__  # KeyError's would put the sentence in quotes.


class UnknownFieldWarning(UserWarning):
    """Lists what `skip_unknown=True` left out while reading."""

    __module__ = "xla_protos"


def excerpt(value: object) -> str:
    """Quotes a piece of input for an error: short, on one line, control characters escaped."""
    text = repr(value[:60] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def printable(text: str) -> str:
    """Escapes what could steer a terminal or break a line."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )
