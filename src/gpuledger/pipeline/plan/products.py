"""A product is the folder that one job builds. Its receipt, written last, lists its files and what it was made from.

A product's key covers all that can be known before a run: sources, config, code. What cannot be known is which
capture a run will get, since two captures of the same sources differ. So the receipt also holds their digests.
"""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from gpuledger.common.digests import DigestCache
from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.files import files_under, read_json, write_json
from gpuledger.common.messages import say
from gpuledger.pipeline.plan.paths import PROBLEM, RECEIPT

RECEIPT_VERSION = 1


class Receipt(TypedDict):
    receipt_version: int
    key: str
    measurements: dict[str, str | None]
    files: dict[str, str]


@dataclass(frozen=True)
class Product:
    folder: Path
    main_file: str  # the one that its rule declares as output
    key: str
    measurements: tuple[Path, ...]  # the manifests and ncu results that it comes from
    digests: DigestCache

    @property
    def output(self) -> Path:
        return self.folder / self.main_file

    @property
    def receipt(self) -> Path:
        return self.folder / RECEIPT

    def listed_files(self) -> dict[str, str] | None:
        """The receipt's file names and digests. None unless the product was built from the present measurements."""
        try:
            receipt: Receipt = read_json(self.receipt)
            made_from = receipt["receipt_version"], receipt["key"], receipt["measurements"]
            return dict(receipt["files"]) if made_from == (RECEIPT_VERSION, self.key, self._measured()) else None
        except (InputError, LookupError, TypeError, ValueError):
            return None

    def intact_files(self) -> dict[str, str] | None:
        """As `listed_files`, but None also if any file has changed since it was written."""
        files = self.listed_files()
        is_intact = all(self.digests.of(self.folder / name) == digest for name, digest in (files or {}).items())
        return files if is_intact else None

    def is_intact(self) -> bool:
        return self.intact_files() is not None

    def opened(self) -> Path:
        """The folder, for a later stage to read."""
        files = self.listed_files()
        if files is None or not all((self.folder / name).is_file() for name in files):
            raise MachineError(f"{self.folder} changed after the pipeline started. Run the pipeline again.")
        return self.folder

    @contextmanager
    def building(self) -> Iterator[Path]:
        """An empty folder. If the block succeeds, it takes the place of every version of this product."""
        measured, stage = self._measured(), self.folder.name.partition("-")[0]
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f"{stage}-partial", dir=self.folder.parent))
        try:
            built = scratch / "new"  # unlike `scratch`, with the usual permissions
            built.mkdir()
            yield built
            if (built / PROBLEM).exists():  # Snakemake wants the declared file all the same
                (built / self.main_file).parent.mkdir(exist_ok=True)
                (built / self.main_file).write_bytes(b"")
            files = {name: self.digests.of(built / name) or "" for name in files_under(built)}
            receipt = Receipt(receipt_version=RECEIPT_VERSION, key=self.key, measurements=measured, files=files)
            write_json(built / RECEIPT, receipt)
            if self.folder.exists():
                rescue(self.folder, _files_of(self.folder) or files)
                self.folder.rename(scratch / "old")
            built.rename(self.folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        for other in self.folder.parent.glob(f"{stage}-*"):
            if other != self.folder:
                if listed := _files_of(other):
                    rescue(other, listed)
                shutil.rmtree(other, ignore_errors=True)

    def _measured(self) -> dict[str, str | None]:
        return {str(path): self.digests.of(path) for path in self.measurements}


def _files_of(folder: Path) -> Collection[str]:
    with suppress(InputError, LookupError, TypeError):
        return list(read_json(folder / RECEIPT)["files"])
    return ()


def rescue(folder: Path, ours: Collection[str]) -> None:
    """Before a folder under raw/ is replaced, moves what people saved there to raw/yours/."""
    if names := [name for name in files_under(folder) if name not in ours and name != RECEIPT]:
        yours = next(parent for parent in folder.parents if parent.name == "raw") / "yours"
        yours.mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=f"{folder.name.partition('-')[0]}-", dir=yours))
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(place / name)
        say(f"Moved what gpuledger did not write in {folder} to {place}.")
