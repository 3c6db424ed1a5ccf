"""How much metadata is read. More is no photo's, and could take minutes or all the memory."""

MAX_BYTES = 20_000_000
MAX_ITEMS = 50_000  # XML tags and attributes, IPTC fields, or a JPEG's segments
MAX_BLOCKS = 100  # XMP packets, EXIF and IPTC blocks and descriptions in one file


class TooLarge(ValueError):
    """Metadata is past one of the limits."""


class Allowance:
    """What may still be read, so that many small pieces count like one large one."""

    def __init__(self, amount: int = MAX_BYTES) -> None:
        self.left = amount

    def spend(self, amount: int = 1) -> None:
        self.left -= amount
        if self.left < 0:
            raise TooLarge
