"""The one way to rewrite a file: an image, a sidecar, a catalogue or an exported table.

The new contents go to a hidden file, which is given the old one's owner, permissions and attributes and then takes
its name. Where that would lose something, such as a hard link, they are copied into the old file, under a journal.
"""

from pyro_kacap.data.rewriting.original import ChangedError, Original, repair

__all__ = ["ChangedError", "Original", "repair"]
