import pytest

from steepest.tables import ReadOptions, load_table


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def load(saved):
    """Read text as a file."""
    return lambda content, schema=None, **options: load_table(
        saved(content), schema, ReadOptions(**options)
    )


@pytest.fixture(params=[1, 800], ids=["short", "long"])
def column(request, load):
    """Read cells as a column. Long columns take other code than short ones, so both are tried."""

    def read(*cells, **options):
        lines = [f'a,"{cell}"' for cell in cells] * request.param
        table = load("\n".join(["other,value", *lines]), **options)
        return table.frame["value"].head(len(cells)).to_list()

    return read
