"""Read the tables that describe items or users."""

from collections.abc import Sequence

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.column_names import find_column, id_column
from steepest.recommend.embeddings import ItemMetadata
from steepest.recommend.ids import IdMap, id_series
from steepest.recommend.side_features import SideFeatures
from steepest.tables import ReadOptions, load_table
from steepest.tables.formats.sources import TableLike
from steepest.tables.strings import quote_values


def read_side_tables(
    sources: Sequence[TableLike], entity: str, key: str | None, options: ReadOptions | None = None
) -> pl.DataFrame | None:
    """The tables joined on their ids, which become a text column named ``entity``.

    A table's ids are in the column ``key``, or else in one with a usual name, or else in the first.
    """
    given = options or ReadOptions()  # Its other fields are about the file of interactions.
    options = ReadOptions(
        encoding=given.encoding, decimal=given.decimal, date_order=given.date_order
    )
    joined = None
    for source in sources:
        table = load_table(source, options=options, use=())
        names = table.schema.names
        usual = find_column(entity, [name for name in names if name != "title"])
        id_name = key if key and key in names else usual or names[0]
        try:
            ids, codes = IdMap.factorize(id_column(table, id_name), entity)
        except SteepestError as error:
            raise SteepestError(f"In {source!s}: {error}") from None
        features = table.frame.drop(id_name).rename({entity: f"{entity} (2)"}, strict=False)
        frame = pl.DataFrame(
            [id_series(entity, ids.values).cast(pl.String).gather(codes), *features]
        )
        if joined is not None:
            frame = joined.join(
                frame,
                on=entity,
                how="full",
                coalesce=True,
                suffix=f" ({joined.width})",
                maintain_order="left_right",
            )
        joined = frame
    return joined


def item_metadata(items: pl.DataFrame, ids: IdMap, title: str | None) -> ItemMetadata:
    """The titles and categories of a model's ``ids``, from a table of items."""
    table = SideFeatures.read(items, "item", ids)
    if title and title not in table.frame.columns:
        raise SteepestError(
            f"The items have no column {title!r}; they have {quote_values(table.frame.columns, 8)}."
        )
    texts = [column.name for column in table.frame if column.dtype == pl.String]
    category = find_column("category", texts) or next(iter(table.multilabel_columns()), None)
    title = title or find_column("title", texts)
    titles = None
    if title:
        by_row = [*table.first_rows()[title].cast(pl.String).to_list(), None]  # None for row -1.
        titles = [by_row[row] for row in table.ids.get_indexer(ids).tolist()]
    return ItemMetadata(titles, table.label_matrix(category, ids) if category else None)
