"""Puts the data, the scripts and plotly.js into one file, and the file where git ignores it."""

import html
import os
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import orjson

from gpuledger.common.errors import InputError
from gpuledger.common.files import scratch_folder
from gpuledger.common.formatting import printable
from gpuledger.explore.page.analysis import analysis_data
from gpuledger.explore.page.comparison import comparison_data
from gpuledger.explore.result import Compared, opened, side_of
from gpuledger.formats.filenames import PAGE
from gpuledger.formats.idle_causes import IDLE_CAUSES
from gpuledger.pipeline.publish.ownership import move_aside
from gpuledger.pipeline.publish.pages import is_our_page

ASSETS = Path(__file__).with_name("assets")
# In this order.
SCRIPTS = (
    "basics places tables plots findings scopes events marks lanes timeline beside iterations kernels code "
    "comparison history main"
)


class Written(NamedTuple):
    file: Path
    notes: list[str]


def write_page(path: Path, out: Path | None) -> Written:
    if out and out.is_dir():
        raise InputError(f"{out}: is a folder. Give --out the name of a file, such as {out / 'page.html'}.")
    data: dict[str, Any]
    with opened(path) as result:
        if isinstance(result, Compared):
            # One side at a time, since either can be large.
            sides = {name: _side_data(result, name) for name in ("before", "after")}
            absent = " and ".join(name for name, side in sides.items() if not side)
            missing = (
                absent and f"The analysis {absent} has moved or changed since the comparison, so the page has none."
            )
            data = {"comparison": comparison_data(result, missing)}
            data["analyses"] = {name: side for name, side in sides.items() if side}
        else:
            data = {"comparison": None, "analyses": {"result": analysis_data(result)}}
    file = out or result.folder / PAGE
    shown: list[Any] = [*filter(None, [data["comparison"]]), *data["analyses"].values()]
    put_page(file, data, shown[0]["title"], is_ignored=out is None)
    return Written(file, list(dict.fromkeys(own["missing"] for own in shown if own["missing"])))


def _side_data(compared: Compared, name: str) -> dict[str, Any] | None:
    side = side_of(compared, name)
    return analysis_data(side) if side else None


def put_page(file: Path, data: dict[str, Any], title: str, is_ignored: bool) -> None:
    causes = {key: cause.name.capitalize() for key, cause in IDLE_CAUSES.items()}
    _replace(file, _page(data | {"idle_causes": causes}, title), is_ignored)


def _page(data: dict[str, Any], title: str) -> bytes:
    return (
        Template((ASSETS / "page.html").read_text(encoding="utf-8"))
        .substitute(
            title=html.escape(printable(title)),
            style=(ASSETS / "page.css").read_text(encoding="utf-8"),
            # With no `<` in it, no name can end the element that holds it.
            data=orjson.dumps(data).decode().replace("<", "\\u003c"),
            plotly=_plotly(),
            scripts="\n".join((ASSETS / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS.split()),
        )
        .encode()
    )


def _plotly() -> str:
    """From the files of the installed package, which need not be imported for that."""
    package = find_spec("plotly")
    script = package and package.origin and Path(package.origin).with_name("package_data") / "plotly.min.js"
    if not script or not script.is_file():
        raise InputError(
            "The page needs plotly.js from the package plotly, which is missing. Run `pip install plotly`."
        )
    return script.read_text(encoding="utf-8")


def _replace(file: Path, content: bytes, is_ignored: bool) -> None:
    with scratch_folder(file.parent) as scratch:
        (scratch / "page").write_bytes(content)
        # By name, in case the folder is also the user's.
        if is_ignored and not os.path.lexists(rules := file.with_name(".gitignore")):
            rules.write_text(f"/.gitignore\n/{file.name}\n")
        if os.path.lexists(file) and not is_our_page(file):
            if not (file.is_file() or file.is_symlink()) or file.suffix not in (".html", ".htm"):
                raise InputError(f"{file}: exists, and is not a gpuledger page. Give --out another name.")
            move_aside(file)
        (scratch / "page").replace(file)
