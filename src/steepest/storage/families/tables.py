from steepest.storage.records import Upgrade

CLASSES = {
    "CategoryEncoder": "steepest.tables.encoding.features.CategoryEncoder",
    "Column": "steepest.tables.schema.Column",
    "DateEncoder": "steepest.tables.encoding.features.DateEncoder",
    "Note": "steepest.tables.schema.Note",
    "NumberEncoder": "steepest.tables.encoding.features.NumberEncoder",
    "ReadOptions": "steepest.tables.options.ReadOptions",
    "Schema": "steepest.tables.schema.Schema",
    "TableEncoder": "steepest.tables.encoding.encoder.TableEncoder",
    "TextEncoder": "steepest.tables.encoding.features.TextEncoder",
}
FROM_FORMAT_1 = {
    "tables.CategoryPart": Upgrade(
        "CategoryEncoder",
        renamed={"shown": "n_one_hot", "gaps": "missing_indicator", "shares": "frequencies"},
    ),
    "tables.Column": Upgrade("Column"),
    "tables.DatePart": Upgrade(
        "DateEncoder", renamed={"ends": "bounds", "gaps": "missing_indicator"}
    ),
    "tables.Note": Upgrade("Note"),
    "tables.NumberPart": Upgrade(
        "NumberEncoder", renamed={"flagged": "indicated_markers", "gaps": "missing_indicator"}
    ),
    "tables.ReadOptions": Upgrade("ReadOptions"),
    "tables.Schema": Upgrade("Schema"),
    "tables.TableEncoder": Upgrade("TableEncoder", renamed={"parts_": "encoders_"}),
    "tables.TextPart": Upgrade("TextEncoder"),
}
