"""Excel's and LibreOffice's sheets, which calamine reads whole, with memory for every empty cell too."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from npgpt.errors import UserError
from npgpt.tables.formats import require_within
from npgpt.tables.table import Table
from npgpt.terminal.console import warn

MOST_BYTES, MOST_CELLS = 2**28, 10**7
FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\b[^<>]*?\sr=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*(?<!/)>(?!\s*</)""")
DAMAGED = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, OSError, OverflowError, ValueError)


def spreadsheet_table(path: Path, name: str | None, splits: Sequence[str]) -> Table:
    """The sheet that is named, or else that of one of `splits`, or else the first visible one."""
    from python_calamine import CalamineError

    try:
        rows = read_sheet(path, name, splits)
    except UserError:
        raise
    except BaseException as error:
        # A date far out of range makes calamine panic, with an exception that cannot be imported.
        if isinstance(error, (CalamineError, *DAMAGED)) or type(error).__name__ == "PanicException":
            raise UserError(f"Cannot read {path} as a spreadsheet: {error}.") from None
        raise
    for row in rows:  # a spreadsheet keeps 7 as 7.0
        row[:] = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
    return Table(str(path), lambda: enumerate(rows, 1), len(rows[0]), unit="row")


def read_sheet(path: Path, name: str | None, splits: Sequence[str]) -> list[list[Any]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    size, members = path.stat().st_size, []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size, members = sum(member.file_size for member in archive.infolist()), archive.namelist()
    require_within(path, size, MOST_BYTES, "bytes when unpacked")
    if "content.xml" in members:
        require_within(path, ods_cells(path), MOST_CELLS, "cells")
    with CalamineWorkbook.from_path(path) as book:
        names = [
            each.name for each in book.sheets_metadata if name or each.visible == SheetVisibleEnum.Visible
        ]
        if not (chosen := [each for each in names if not name or each.casefold() == name.casefold()]):
            raise UserError(f"{path} has no sheet {name!r}, only {', '.join(names)}.")
        chosen.sort(key=lambda each: each.casefold() not in splits)
        if "xl/workbook.xml" in members and "xl/_rels/workbook.xml.rels" in members:
            require_within(path, xlsx_cells(path, chosen[0]), MOST_CELLS, "cells")
        sheet = book.get_sheet_by_name(chosen[0])
    if others := ", ".join(chosen[1:]):
        warn(f"in {path}, only the sheet {chosen[0]!r} is read. --sheet names another: {others}.")
    if sheet.end is None:
        raise UserError(f"The sheet {chosen[0]!r} of {path} is empty.")
    require_within(path, (sheet.end[0] + 1) * (sheet.end[1] + 1), MOST_CELLS, "cells")
    return sheet.to_python(skip_empty_area=False)


def xlsx_cells(path: Path, name: str) -> int:
    """From A1 to a sheet's last value. The size that a sheet declares also counts cells with only a style."""
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        ids = [attribute(sheet, "id") for sheet in sheets if sheet.get("name") == name]
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = [posixpath.join("/xl", link.get("Target", "")) for link in links if link.get("Id") in ids]
        content = b"".join(archive.read(member) for member in archive.namelist() if f"/{member}" in targets)
    columns, height = set(), 0
    for cell in FILLED_CELL.finditer(content):
        columns.add(cell[1])
        height = max(height, int(cell[2]))
    widths = (sum((letter - ord("A") + 1) * 26**n for n, letter in enumerate(each[::-1])) for each in columns)
    return height * max(widths, default=0)


def ods_cells(path: Path) -> int:
    """The same for OpenDocument, which counts runs of equal cells or rows. Its sheets are read at once."""
    total = row = column = height = width = 0
    filled = False
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            tag = element.tag.rpartition("}")[2]
            if tag in ("table-cell", "covered-table-cell"):
                column += int(attribute(element, "number-columns-repeated") or 1)
                if attribute(element, "value-type"):
                    width, filled = max(width, column), True
            elif tag == "table-row":
                row += int(attribute(element, "number-rows-repeated") or 1)
                height = row if filled else height
                column, filled = 0, False
            elif tag == "table":
                total += height * width
                row = height = width = 0
            element.clear()
    return total


def attribute(element: ElementTree.Element, name: str) -> str | None:
    """In whatever namespace."""
    return next((value for key, value in element.items() if key.endswith("}" + name)), None)
