"""Read the tables that describe items or users."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.column_names import find_column, id_column, is_unnamed
from steepest.recommend.embeddings import ItemMetadata
from steepest.recommend.ids import IdMap, id_series, is_missing_id
from steepest.recommend.side_features import SideFeatures
from steepest.tables import ReadOptions, Table, load_table
from steepest.tables.formats.sources import TableLike
from steepest.tables.strings import quote_values


def read_side_tables(
    sources: Sequence[TableLike],
    entity: str,
    key: str | None,
    known: IdMap,
    options: ReadOptions | None = None,
) -> pl.DataFrame | None:
    """The tables joined on their ids, which become a text column named ``entity``.

    ``key`` is the name of the ``known`` ids in the table of interactions.
    """
    given = options or ReadOptions()  # Its other fields are about the file of interactions.
    options = ReadOptions(
        encoding=given.encoding, decimal=given.decimal, date_order=given.date_order
    )
    joined = None
    for source in sources:
        table = load_table(source, options=options, use=())
        id_name = _find_ids(table, entity, key, known)
        if not hasattr(source, "columns") and known.lookup(id_name, entity)[0] >= 0:
            # Where all is text, the first row of a bare list has been taken for a header.
            table = load_table(source, options=replace(options, header=False), use=())
            id_name = _find_ids(table, entity, key, known)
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


def _find_ids(table: Table, entity: str, key: str | None, known: IdMap) -> str:
    """The column with the most ``known`` ids; or one that has some, and is named for them."""
    names = table.schema.names

    def n_known(name: str) -> int:
        ids = id_column(table, name).unique()
        ids = ids.filter(~is_missing_id(ids))
        return int((known.lookup(ids, entity) >= 0).sum()) if len(ids) else 0

    named = find_column(entity, [name for name in names if name != "title"])
    named = key if key and key in names and not is_unnamed(key) else named
    # A row number or a year can match ids by chance, and so does not overrule a name.
    if named and n_known(named):
        return named
    scalars = [name for name in names if not table.cells[name].dtype.is_nested()]
    best = max(scalars or names, key=n_known)
    return best if n_known(best) else named or names[0]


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
    if not title:  # Without a header, the titles are the first text that tells the items apart.
        unnamed = (table.frame[name] for name in texts if is_unnamed(name))
        title = next((text.name for text in unnamed if text.n_unique() > 0.8 * len(text)), None)
    titles = None
    if title:
        by_row = [*table.first_rows()[title].cast(pl.String).to_list(), None]  # None for row -1.
        titles = [by_row[row] for row in table.ids.get_indexer(ids).tolist()]
    return ItemMetadata(titles, table.label_matrix(category, ids) if category else None)
