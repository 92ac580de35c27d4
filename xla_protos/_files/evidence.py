"""What a sample of a file says for and against one message type.

A wrong type often decodes without an error, and checking a whole decoded module would take longer
than decoding it. So each encoding weighs a small sample, and only the winner is read in full.
"""

from typing import Protocol

from xla_protos._codecs.transcoding import Reading
from xla_protos._files.known_types import marks_of
from xla_protos._schema.pool import Descriptor

# XLA adds fields in every release and hardly ever changes one, so a changed one weighs this much.
_WRONG_WEIGHT = 8
# Marks are few, and can match by chance. It takes this many fitting fields to excuse each fault.
_KNOWN_PER_FAULT = 2


class Evidence:
    """`known` holds the fields that fit, as `Message.field`.

    `strange` counts what another XLA release could explain: an unknown number or name. `wrong`
    counts what hardly any could, such as another wire type, and `where` locates the first of those.
    `odd` counts strings with control characters, which are more often messages read as strings.
    Many types start with a module, so only the outermost fields tell them apart: `is_wrong_at_top`.
    """

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.known: set[str] = set()
        self.strange = self.wrong = self.odd = 0
        self.where, self.is_wrong_at_top = "", False

    @property
    def faults(self) -> int:
        return self.strange + self.wrong + self.odd

    @property
    def score(self) -> int:
        return len(self.known) - self.faults

    @property
    def is_ruled_out(self) -> bool:
        return len(self.known) < _WRONG_WEIGHT * self.wrong

    @property
    def shows_marks(self) -> bool:
        """Says whether the type is one of the kinds, and the sample is recognizably of it."""
        return (
            any(marks <= self.known for marks in marks_of(self.descriptor))
            and len(self.known) >= _KNOWN_PER_FAULT * self.faults
            and not (self.is_ruled_out or self.is_wrong_at_top)
        )


class Content(Protocol):
    """A file's content in one encoding."""

    has_names: bool

    def weigh(self, descriptor: Descriptor) -> Evidence:
        """Compares the sample with a type."""

    def fits(self) -> list[Evidence]:
        """Tries every type in the schema, and returns those that can't be told from the best."""

    def damage(self, descriptor: Descriptor | None) -> str | None:
        """Says what is broken, as this type or in itself, or raises an error that does."""

    def read(self, descriptor: Descriptor) -> Reading:
        """Reads the whole content."""
