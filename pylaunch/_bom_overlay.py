"""A view of the file system in which headers have no byte order mark, since NVRTC cannot read one."""

from __future__ import annotations

import codecs
import contextlib
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path


def marked_files(paths: Iterable[str]) -> set[str]:
    """Return those of the files that start with a byte order mark."""
    marked = set()
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
                marked.add(os.path.normpath(path))
    return marked


@contextlib.contextmanager
def overlay(marked: Collection[str]) -> Iterator[str]:
    """Yield a prefix under which every absolute path leads to the same contents, less these files' marks."""
    if not marked:
        yield ""
        return
    folders = {str(folder) for path in marked for folder in Path(path).parents}
    with tempfile.TemporaryDirectory(prefix="pylaunch-") as root:
        for folder in sorted(folders):
            os.makedirs(root + folder, exist_ok=True)
            with contextlib.suppress(PermissionError):  # one may pass through a folder that one cannot list
                for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                    if path not in folders and path not in marked:
                        os.symlink(path, root + path)
        for path in marked:
            Path(root + path).write_bytes(Path(path).read_bytes().removeprefix(codecs.BOM_UTF8))
        yield root
