"""Reading one member by range. Its name only ever appears in messages."""

from shardkit.errors import NotFoundError, SourceError

from .members import BROKEN_LINK, SEPARATOR, TAR, Handle
from .tars import read_tar_member
from .zips import read_zip_member


def read_member(location: str, packed_handle: bytes, size: int) -> bytes:
    """The content of a member that `index_archive` listed."""
    handle = Handle.unpack(packed_handle)
    uri, name = location[: handle.address_length], location[handle.address_length :]
    if handle.method == BROKEN_LINK:
        raise NotFoundError(f"{location} is a link to a file that is not in the archive.")
    read = read_tar_member if handle.method == TAR else read_zip_member
    try:
        return read(uri, name.removeprefix(SEPARATOR), handle, size)
    except NotFoundError:  # as that, it would make a quiet reject of every member
        raise SourceError(f"The archive {uri} is gone. Put it back, then run this again.") from None
