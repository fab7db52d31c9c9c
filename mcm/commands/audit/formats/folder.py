"""An audit as a folder of files, so that one listing gives a weekly job all that it posts and keeps."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from mcm.commands.audit.formats.documents import render_json
from mcm.commands.audit.formats.markdown import render_markdown
from mcm.commands.audit.formats.page import render_html
from mcm.commands.audit.report import AuditReport
from mcm.errors import Failure

_LONGEST_NAME = 100


def prepare_folder(folder: Path) -> None:
    """Create the folder. One that has files is refused: an old share among them would pass for a new one."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise Failure(f"--output-dir={folder}", "it is not empty; give a new folder for each audit")
    except OSError as error:
        raise _cannot_write(folder, error) from None


def write_folder(report: AuditReport, folder: Path) -> None:
    try:
        _write(folder / "audit.html", render_html(report))
        for share, own in report.split() if report.request.group_by else ():
            _write(folder / _name_file(share.value), render_markdown(own))
        _write(folder / "audit.json", render_json(report))
    except OSError as error:
        raise _cannot_write(folder, error) from None


def _name_file(value: str | None) -> str:
    if value is None:
        return "untagged.md"
    name = quote(value, safe="", errors="replace")
    # Some file systems take `Blue` and `blue` for one name.
    if len(name) > _LONGEST_NAME or value != value.lower():
        name = f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"share-{name}.md"


def _write(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


def _cannot_write(folder: Path, error: OSError) -> Failure:
    return Failure(f"--output-dir={folder}", f"it cannot be written ({error.strerror}); give another folder")
