"""A file's owner, permissions, access list and extended attributes."""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Elsewhere Python can read neither access lists nor attributes, nor set a creation date.
CAN_BE_COPIED = sys.platform == "linux"
_OF_THE_CONTENTS = ("security.ima", "security.evm")  # checksums that the kernel keeps


class Attributes(NamedTuple):
    owner: int
    group: int
    mode: int
    extended: dict[str, bytes]  # with the access list, under a name that begins with "system."


def attributes_of(file: Path | int) -> Attributes:
    found = os.stat(file)  # noqa: PTH116
    return Attributes(found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode), _extended(file))


def give(descriptor: int, wanted: Attributes) -> bool:
    """Make a private file like another, and say whether that succeeded. At no step is it the more readable one."""
    if sys.platform != "linux":
        return False
    with suppress(OSError):
        os.fchown(descriptor, wanted.owner, -1)
    with suppress(OSError):
        if os.fstat(descriptor).st_gid != wanted.group:
            os.fchown(descriptor, -1, wanted.group)  # if this fails, the permissions would go to another group
        present = _extended(descriptor)
        for name in present.keys() - wanted.extended.keys():  # such as the folder's default access list
            os.removexattr(descriptor, name)
        for name in sorted(wanted.extended, key=lambda name: name.startswith("system.")):
            if present.get(name) != wanted.extended[name]:
                os.setxattr(descriptor, name, wanted.extended[name])
        if attributes_of(descriptor).mode != wanted.mode:
            os.fchmod(descriptor, wanted.mode)
        return attributes_of(descriptor) == wanted
    return False


def _extended(file: Path | int) -> dict[str, bytes]:
    if sys.platform != "linux":
        return {}
    try:
        names = os.listxattr(file)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
            raise
        return {}
    return {name: os.getxattr(file, name) for name in names if name not in _OF_THE_CONTENTS}
