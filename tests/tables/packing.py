"""Tables as the bytes of archives and workbooks."""

import io
import zipfile

import xlsxwriter


def zipped(text, others=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"table.csv": text, **(others or {})}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(sheets, stray=None):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 1, row)
            if stray:
                sheet.write(*stray, "x")
    return buffer.getvalue()
