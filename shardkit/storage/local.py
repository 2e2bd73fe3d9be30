"""Local disk."""

import contextlib
import errno
import fcntl
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from shardkit.errors import NotFoundError, StorageError
from shardkit.kernel.checksums import crc32c
from shardkit.storage.base import FileInfo, Upload, already_written, is_hidden, listing
from shardkit.support.threads import map_in_order

if TYPE_CHECKING:
    import pyarrow as pa

_PARTIAL_SUFFIX = ".shardkit-partial"
_BUFFER_BYTES = 2**20
_LISTING_WORKERS = 8  # mounted inputs, as on Kaggle, answer each `stat` over a network
_ROWS_A_CHUNK = 100_000
_NO_HARD_LINKS = {errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EMLINK}

_Folder = tuple[str, frozenset[tuple[int, int]]]  # a relative prefix, and the inodes above it
_File = tuple[str, int, int]


class LocalDisk:
    """The `Backend` for paths."""

    def stat(self, uri: str) -> FileInfo | None:
        try:
            status = os.stat(uri)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _failure("read", uri, error) from error
        return FileInfo(status.st_size, status.st_ino) if stat.S_ISREG(status.st_mode) else None

    def checksum(self, uri: str) -> int:
        crc = 0
        with _reporting("read", uri), open(uri, "rb", buffering=0) as file:
            while piece := file.read(_BUFFER_BYTES):
                crc = crc32c(piece, crc)
        return crc

    def read(self, uri: str, start: int, length: int | None, generation: int | None) -> bytes:
        with _reporting("read", uri):
            descriptor = os.open(uri, os.O_RDONLY)
            try:
                status = os.fstat(descriptor)
                if generation not in (None, status.st_ino):
                    raise NotFoundError(f"{uri} was replaced while it was being read.")
                wanted = status.st_size - start
                wanted = max(0, wanted if length is None else min(length, wanted))
                data = os.pread(descriptor, wanted, start)
                while len(data) < wanted:
                    if not (more := os.pread(descriptor, wanted - len(data), start + len(data))):
                        break
                    data += more
                return data
            finally:
                os.close(descriptor)

    def list_files(self, root: str, skip_hidden: bool) -> "pa.Table":
        import pyarrow as pa

        chunks = [listing([], [], [])]
        files: list[_File] = []
        level: list[_Folder] = [("", frozenset())] if os.path.isdir(root) else []
        while level:
            scans = map_in_order(
                lambda folder: _scan(root, folder, skip_hidden), level, workers=_LISTING_WORKERS
            )
            level = []
            for found, folders in scans:
                files += found
                level += folders
                if len(files) >= _ROWS_A_CHUNK:
                    chunks.append(_to_table(root, files))
                    files = []
        return pa.concat_tables([*chunks, _to_table(root, files)])

    def upload(self, uri: str) -> "LocalUpload":
        return LocalUpload(uri)

    def write(self, uri: str, data: bytes, replace: bool) -> None:
        with LocalUpload(uri) as upload:
            upload.write(data)
            upload.commit(replace=replace)

    def delete(self, uri: str) -> None:
        with _reporting("delete", uri), contextlib.suppress(FileNotFoundError):
            os.unlink(uri)


LOCAL = LocalDisk()


class LocalUpload(Upload):
    """Writes a hidden file beside the target, and gives it its name on commit."""

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        folder, name = os.path.split(uri)
        self._partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}{_PARTIAL_SUFFIX}")
        with _reporting("write", uri):
            os.makedirs(folder or ".", exist_ok=True)
            self._file = open(self._partial, "xb", buffering=_BUFFER_BYTES)  # noqa: SIM115
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def _send(self, data: bytes) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            raise _failure("write", self.uri, error) from error

    def commit(self, *, replace: bool = False) -> None:
        with _reporting("write", self.uri):
            self._file.flush()
            os.fsync(self._file.fileno())
            if replace:
                os.replace(self._partial, self.uri)
            elif not self._create() and LOCAL.checksum(self.uri) != self.crc32c:
                raise already_written(self.uri)

    def _create(self) -> bool:
        try:
            os.link(self._partial, self.uri)  # unlike a rename, it fails if the name is taken
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            if os.path.exists(self.uri):
                return False
            os.replace(self._partial, self.uri)
        return True

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self._partial)


def sweep_partials(folder: str, *, recursive: bool) -> None:
    """Remove the half-written files of killed processes. A living writer locks its own."""
    for path in Path(folder).glob(f"{'**/' if recursive else ''}.*{_PARTIAL_SUFFIX}"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _scan(root: str, folder: _Folder, skip_hidden: bool) -> tuple[list[_File], list[_Folder]]:
    prefix, above = folder
    path = os.path.join(root, prefix)
    files: list[_File] = []
    folders: list[_Folder] = []
    with _reporting("list", path), os.scandir(path) as entries:
        own = os.stat(path)
        if (own.st_dev, own.st_ino) in above:  # a symlink that loops
            return files, folders
        above |= {(own.st_dev, own.st_ino)}
        for entry in entries:
            if skip_hidden and is_hidden(entry.name):
                continue
            try:
                status = entry.stat()
            except FileNotFoundError:
                if entry.is_symlink():  # listed, so that reading it reports it missing
                    files.append(
                        (prefix + entry.name, entry.stat(follow_symlinks=False).st_size, 0)
                    )
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append((f"{prefix}{entry.name}/", above))
            elif stat.S_ISREG(status.st_mode):
                files.append((prefix + entry.name, status.st_size, status.st_mtime_ns))
    return files, folders


def _to_table(root: str, files: list[_File]) -> "pa.Table":
    try:
        return listing([f[0] for f in files], [f[1] for f in files], [f[2] for f in files])
    except UnicodeEncodeError as error:
        raise StorageError(
            f"The file name {os.fsencode(error.object)!r} in {root} is not UTF-8. Rename it; "
            "`convmv -r -f latin1 -t utf8` converts a whole folder."
        ) from None


@contextlib.contextmanager
def _reporting(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _failure(action, path, error) from error


def _failure(action: str, path: str, error: OSError) -> StorageError:
    if action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError(f"{path} does not exist.")
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    advice = " Free some space and run the same command to resume." if full else ""
    return StorageError(f"Cannot {action} {path}: {error.strerror or error}.{advice}")
