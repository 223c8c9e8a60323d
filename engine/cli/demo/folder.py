"""What the demo's agents can see: the text files of one folder, other than the hidden ones."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TypedDict

from ...protocol.errors import ToolError

MAX_FILE_BYTES = 2 * 2**20
PAGE_CHARS = 16_000


class Listing(TypedDict):
    files: list[str]
    has_more: bool


class Page(TypedDict):
    page: int
    pages: int
    text: str


class Folder:
    def __init__(self, root: Path, max_files: int) -> None:
        self._root = root.resolve()
        self._max_files = max_files
        self._real_names: dict[str, str] = {}

    def list_files(self) -> Listing:
        """List the folder's files."""
        files = list(islice(self._walk(), self._max_files + 1))
        # A name that is not Unicode cannot be sent to a model as it is.
        self._real_names = {
            os.fsencode(name).decode(errors="backslashreplace"): name for name in files[: self._max_files]
        }
        return {"files": list(self._real_names), "has_more": len(files) > self._max_files}

    def read_file(self, path: str, page: int = 1) -> Page:
        """Read one page of a text file.

        Args:
            path: As the list of files has it.
        """
        try:
            file = self._checked(path)
            if file.stat().st_size > MAX_FILE_BYTES:
                raise ToolError(f"larger than {MAX_FILE_BYTES >> 20} MiB")
            text = file.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ToolError("not UTF-8 text") from None
        except (OSError, ValueError, RuntimeError) as error:  # A loop of links is a RuntimeError before 3.13.
            raise ToolError(getattr(error, "strerror", None) or "no such file") from None
        pages = max(-(-len(text) // PAGE_CHARS), 1)
        if not 1 <= page <= pages:
            raise ToolError(f"the pages run from 1 to {pages}")
        return {"page": page, "pages": pages, "text": text[(page - 1) * PAGE_CHARS : page * PAGE_CHARS]}

    def _checked(self, path: str) -> Path:
        """Both the name asked for and where its links lead must be in sight."""
        asked = self._root / self._real_names.get(path, path)
        if not (self._is_in_sight(asked) and self._is_in_sight(real := asked.resolve())):
            raise ToolError("hidden, or outside the folder")
        if not real.is_file():
            raise ToolError("no such file")
        return real

    def _is_in_sight(self, path: Path) -> bool:
        depth = len(self._root.parts)
        return path.parts[:depth] == self._root.parts and not any(map(_is_hidden, path.parts[depth:]))

    def _walk(self) -> Iterator[str]:
        """Links are left out, since whatever they may lead to is listed under its own name."""
        for folder, folders, names in os.walk(self._root):
            folders[:] = sorted(name for name in folders if not _is_left_out(folder, name))
            for name in sorted(names):
                path = os.path.join(folder, name)
                if not _is_left_out(folder, name) and os.path.isfile(path) and not os.path.islink(path):
                    yield Path(path).relative_to(self._root).as_posix()


def _is_left_out(parent: str, name: str) -> bool:
    """Hidden, or put there by a package installer."""
    return (
        _is_hidden(name)
        or name in ("__pycache__", "node_modules", "package-lock.json", "uv.lock")
        or name.endswith(".egg-info")
        or os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
    )


def _is_hidden(name: str) -> bool:
    return name.startswith(".")
