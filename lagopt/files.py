"""For plugins that store what they learned: files that are written whole or not at all."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

__all__ = ["WeightsFile", "add_folder", "replacing", "replacing_together", "require_room"]

_STAGING = ".partial-"
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BLOCK = 2**20


@contextmanager
def replacing(path: Path, *, sole_writer: bool = False) -> Iterator[Path]:
    """Gives a place to write. Once all went well, what was written is flushed to disk and moved to `path`.

    A `sole_writer` always gets the same place, so that kills in mid-write leave one stray file at most.
    """
    with _naming(path), ExitStack() as cleanup:
        if path.is_dir() and not path.is_symlink():
            raise ValueError(f"{path} is a folder, where a file must go. Move it, or choose another name.")
        if sole_writer:
            partial = path.with_name(f"{path.name}.partial")
            partial.unlink(missing_ok=True)  # A stray one would keep its permissions.
            cleanup.callback(partial.unlink, missing_ok=True)
        else:
            # A folder, so that the file keeps its name inside a gzip header and gets the usual permissions.
            partial = cleanup.enter_context(_staging(path.parent)) / path.name
        yield partial
        _flush(partial)
        _move(partial, path)


@contextmanager
def replacing_together(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Gives a folder to write in. What is written there then replaces all these files or folders of `folder`.

    The old ones go in the order of `names`, and the new ones come in reverse. So the first of them is never
    found beside another run's, even after a kill.
    """
    with _naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _staging(folder) as partial:
            yield partial
            for written in partial.rglob("*"):
                _flush(written)
            for old in (folder / name for name in names):
                if old.is_dir() and not old.is_symlink():
                    shutil.rmtree(old)
                old.unlink(missing_ok=True)
            for name in reversed(names):
                if (partial / name).exists():
                    _move(partial / name, folder / name)


def add_folder(written: Path, place: Path) -> bool:
    """Flush a folder to disk and move it to `place`, unless that is taken. Of two callers, one gets True."""
    for each in (*written.rglob("*"), written):
        _flush(each)
    try:
        written.rename(place)
    except OSError:
        if place.exists():
            return False
        raise
    _flush(place.parent)
    _flush(place.parent.parent)
    return True


def require_room(path: Path, size: int) -> None:
    """Raise `ValueError` unless `size` more bytes can be written in the folder `path`, or beside the file.

    The bytes are written and deleted, since the free space that a disk reports leaves out quotas.
    """
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.isdir(each))  # noqa: PTH112
    with _naming(path), tempfile.TemporaryFile(dir=nearest) as file:
        for start in range(0, size, _BLOCK):
            file.write(bytes(min(_BLOCK, size - start)))


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=parent) as folder:
        yield Path(folder)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if any(part.startswith(_STAGING) for part in path.parts):
            raise  # The user knows no such path, so the writer of the whole names its own.
        advice = (
            "Make room, or choose another place."
            if error.errno in _OUT_OF_ROOM
            else "Check that its folder exists and is writable."
        )
        cause = os.strerror(error.errno) if error.errno else error
        raise ValueError(f"{path} cannot be written: {cause}. {advice}") from error


def _move(partial: Path, path: Path) -> None:
    partial.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    """Windows and some network file systems cannot flush a folder."""
    is_folder = path.is_dir()
    with suppress(OSError) if is_folder else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class WeightsFile:
    """A kind of safetensors file that holds a description, a format number and a checksum, and no pickle.

    Attributes:
        kind: What it holds, such as "encoder".
        format: The format that is written, and the newest that is read.
        mode: The file's permissions, before the umask.
    """

    kind: str
    format: int
    mode: int = 0o666

    def write(self, path: str | PathLike[str], described: str, tensors: Mapping[str, Tensor]) -> None:
        """Replace `path` in one move."""
        plain = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
        metadata = {
            f"lagopt_{self.kind}": str(self.format),
            self.kind: described,
            "sha256": _digest(described, plain),
        }
        with replacing(Path(path)) as partial:
            partial.touch(mode=self.mode)
            partial.write_bytes(safetensors.torch.save(plain, metadata))

    def read(self, path: str | PathLike[str]) -> tuple[str, dict[str, Tensor]]:
        """The description and the tensors. A cut, altered, foreign or newer file raises `ValueError`."""
        if Path(path).is_dir():
            raise ValueError(f"{path} is a folder. Give the {self.kind}'s own .safetensors file.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is cut short, or is not a stored {self.kind} ({error}).") from error
        version, described = metadata.get(f"lagopt_{self.kind}", ""), metadata.get(self.kind, "")
        if not version.isdecimal():
            raise ValueError(f"{path} holds no {self.kind} that lagopt stored.")
        if int(version) > self.format:
            raise ValueError(
                f"{path} has format {version}, and this lagopt reads up to {self.format}. Upgrade lagopt."
            )
        if metadata.get("sha256") != _digest(described, tensors):
            raise ValueError(f"{path} was altered or damaged: its checksum is wrong. Restore it from a copy.")
        return described, tensors


def _digest(described: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(described.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():  # An empty tensor may have no stride to view it by.
            digest.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
