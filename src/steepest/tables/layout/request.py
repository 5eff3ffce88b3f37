"""What a caller wants of a source, before its columns are typed."""

from collections.abc import Collection
from dataclasses import dataclass, field

from steepest.core.errors import SteepestError
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Schema
from steepest.tables.strings import column_names, quote_values


@dataclass(frozen=True)
class ReadRequest:
    options: ReadOptions = field(default_factory=ReadOptions)
    schema: Schema | None = None  # It helps to find the header, or to name columns without one.
    optional: Collection[str] = ()  # Columns of the schema that the source may lack.
    keep_text: bool = True  # Otherwise the CSV parser may convert plain numbers and booleans.
    to_predict: bool = False  # Then each row gets an output, even if it is empty or a total.

    def name_columns(self, header: list[str] | None, width: int) -> list[str]:
        """The user's names, or the header's, or those of the training file in its order."""
        given, schema = self.options.names, self.schema
        if given is not None and len(given) != width:
            raise SteepestError(f"`names` gives {len(given)} names, but there are {width} columns.")
        if given is not None or header is not None or schema is None:
            return column_names(given or header or [""] * width)
        order = list(schema.order or schema.names)
        unused = [name for name in order if name not in schema or name in self.optional]
        # All the training columns, or only the needed ones.
        for absent in ([], unused):
            if len(order) - len(absent) == width:
                return [name for name in order if name not in absent]
        raise SteepestError(
            f"The table has no row of column names, and {width} columns where the training file "
            f"had {len(order)}. Add the names ({quote_values(schema.names)}) as its first row, or "
            "give `names`."
        )
