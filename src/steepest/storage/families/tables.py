from steepest.storage.records import Upgrade

CLASSES = {
    "CategoryPart": "steepest.tables.features.CategoryPart",
    "Column": "steepest.tables.schema.Column",
    "DatePart": "steepest.tables.features.DatePart",
    "Note": "steepest.tables.schema.Note",
    "NumberPart": "steepest.tables.features.NumberPart",
    "ReadOptions": "steepest.tables.options.ReadOptions",
    "Schema": "steepest.tables.schema.Schema",
    "TableEncoder": "steepest.tables.encoder.TableEncoder",
    "TextPart": "steepest.tables.features.TextPart",
}
FROM_FORMAT_1 = {
    "tables.CategoryPart": Upgrade("CategoryPart"),
    "tables.Column": Upgrade("Column"),
    "tables.DatePart": Upgrade("DatePart"),
    "tables.Note": Upgrade("Note"),
    "tables.NumberPart": Upgrade("NumberPart"),
    "tables.ReadOptions": Upgrade("ReadOptions"),
    "tables.Schema": Upgrade("Schema"),
    "tables.TableEncoder": Upgrade("TableEncoder"),
    "tables.TextPart": Upgrade("TextPart"),
}
