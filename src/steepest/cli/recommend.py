"""``steepest recommend fit``, ``user`` and ``similar``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter, print_err, print_json, print_out, progress
from steepest.cli.options import command_group, option
from steepest.cli.output import RowWriter, run_job
from steepest.cli.reading import with_reading
from steepest.core.errors import SteepestError
from steepest.jobs.outputs import run_name

if TYPE_CHECKING:
    import polars as pl

    from steepest.jobs.results import Result
    from steepest.recommend.base import Recommender
    from steepest.report import ReportTable
    from steepest.tables import ReadOptions

app = command_group(
    help="""Learn from ratings or clicks, and recommend items.

    \b
    Example:
      steepest recommend fit ratings.csv --items movies.csv --out movies
      steepest recommend user movies 42
      steepest recommend similar movies "Toy Story"
    """
)
Length = Annotated[int, option("N", "Items in a list. Default: 10.", "-n", "--n", "--top", min=1)]
Only = Annotated[
    list[str] | None,
    option("ITEM|FILE", "Keep to this item, or to those in this table. May be repeated."),
]
Exclude = Annotated[
    list[str] | None,
    option("ITEM|FILE", "Leave out this item, or those in this table. May be repeated."),
]
ListFile = Annotated[
    Path | None,
    option("FILE", "Write a .csv, .tsv, .xlsx, .parquet or .jsonl file; - prints CSV.", "--out"),
]


@app.command()
@with_reading
def fit(
    file: shared.TableFile,
    reading: "ReadOptions",
    items: Annotated[
        list[Path] | None, option("FILE", "Items' titles, categories and more. May be repeated.")
    ] = None,
    users: Annotated[
        list[Path] | None, option("FILE", "Users' features, for two-tower. May be repeated.")
    ] = None,
    user: Annotated[str | None, option("COL", "The column of user ids.")] = None,
    item: Annotated[str | None, option("COL", "The column of item ids.")] = None,
    rating: Annotated[str | None, option("COL", "The column of ratings or amounts.")] = None,
    time: Annotated[str | None, option("COL", "The column of times, or none.")] = None,
    wide: Annotated[
        str | None,
        option(
            "users|items", "FILE is a matrix with a row for each of these. Default: recognised."
        ),
    ] = None,
    title: Annotated[
        str | None, option("COL", "The column of titles, in --items or else in FILE.")
    ] = None,
    feedback: Annotated[
        str | None, option("KIND", "ratings, binary or implicit. Default: as the values suggest.")
    ] = None,
    model: Annotated[
        str | None,
        option(
            "NAME",
            "collaborative (default), or two-tower (default with --users), which learns from "
            "--items and --users and so can score items that nobody has rated.",
        ),
    ] = None,
    factors: Annotated[int | None, option("N", "The length of the vectors.", min=1)] = None,
    regularization: Annotated[
        float | None, option("LAMBDA", "Default: learned from the data.", min=0)
    ] = None,
    out: shared.OutDir = None,
    force: shared.Force = False,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Fit a recommender, and score it beside the mean and the most popular items.

    FILE has a row for each rating, click or purchase, in columns with the usual names; or a row for
    each user and a column for each item. It writes model.steepest, report.html and result.json.

    \b
    Example:
      steepest recommend fit ratings.csv --items movies.csv --out movies
      steepest recommend fit orders.csv --user buyer --item sku --feedback implicit
    """

    def work(on_progress: ProgressReporter) -> "Result":
        from steepest.jobs.recommend.run import train_recommender

        return train_recommender(
            file,
            user=user,
            item=item,
            rating=rating,
            time=time,
            wide=wide,
            feedback=feedback,
            items=items or (),
            users=users or (),
            title=title,
            model=model,
            factors=factors,
            regularization=regularization,
            seed=seed,
            options=reading,
            on_progress=on_progress,
        )

    run_job("recommend", file, out, force, as_json, work)


@app.command("user")
def for_users(
    model_file: shared.ModelFile,
    users: Annotated[
        list[str] | None, typer.Argument(metavar="[USER]...", help="User ids.", show_default=False)
    ] = None,
    all_users: Annotated[bool, typer.Option("--all", help="Every user, to a file.")] = False,
    n: Length = 10,
    rated: Annotated[
        list[str] | None, option("ITEM=RATING", "A new rating by this user. May be repeated.")
    ] = None,
    history: Annotated[Path | None, option("FILE", "A table of new ratings or clicks.")] = None,
    only: Only = None,
    exclude: Exclude = None,
    by: Annotated[
        str, option("blend|rating", "Rank by interest and rating (default), or by rating alone.")
    ] = "blend",
    unrated: Annotated[
        int, option("N", "Give N places to items that nobody has rated. Default: 0.", min=0)
    ] = 0,
    new_only: Annotated[
        bool, typer.Option("--new-only", help="Leave out items that the user has had before.")
    ] = False,
    candidates: Annotated[
        int | None, option("N", "Retrieve this many items, and rank only those.", min=1)
    ] = None,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Retrieve with faiss (the index extra).")
    ] = False,
    out: ListFile = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """List items for a user, with the reason for each.

    They are items that the user has not met, unless the log showed that people buy again.

    A new user needs no retraining: give --rated or --history. With neither, the list is the most
    popular items, and says so.

    \b
    Example:
      steepest recommend user movies 42
      steepest recommend user movies --rated "Alien=5" --rated "Grease=1"
      steepest recommend user movies --all --out lists.csv
    """
    if all_users == bool(users or rated) and (all_users or not history):
        raise SteepestError("Name the users, or give --all, but not both. A new one needs --rated.")
    if rated and (history or len(users or ()) > 1):
        raise SteepestError("--rated is for one user. For several, give only --history.")
    if by != "blend" and (candidates or approximate):
        raise SteepestError("Retrieval ranks by the blend. Leave out --by.")
    inputs = [model_file, history, *(only or ()), *(exclude or ())]
    target = _output(out, force, as_json, inputs) if out or all_users else None
    with progress("Recommending"):
        from steepest.jobs.recommend.item_lookup import NEW_USER, find_items, parse_history
        from steepest.jobs.recommend.presentation import annotate_recommendations, list_table
        from steepest.jobs.recommend.run import load_recommender
        from steepest.recommend import TwoStage

        model, two_stage = load_recommender(model_file)
        user_ids = model.user_ids_ if all_users else users and list(dict.fromkeys(users))
        new_rows = None
        if rated:
            user_ids = users or [NEW_USER]
            new_rows = parse_history(model, user_ids[0], rated)
        elif history:
            new_rows = _read_history(model, history)
        options: dict[str, Any] = {
            "only": find_items(model, only) if only else None,
            "exclude": find_items(model, exclude) if exclude else None,
            "history": new_rows,
            "unrated": unrated,
            "explain": True,
            "new_only": new_only,
        }
        if candidates or approximate:
            two_stage = TwoStage(model, candidates or 200, approximate=approximate)
        if two_stage and by == "blend":
            rows = two_stage.recommend(user_ids, n, **options)
        else:
            rows = model.recommend(user_ids, n, by=by, **options)
        rows = annotate_recommendations(model, rows, new_rows)
    if not _write_rows(rows, target, as_json, "recommendations"):
        groups = rows.partition_by("user", maintain_order=True)
        tables = [list_table(model, group, f"For user {group['user'][0]}") for group in groups]
        _print_tables(tables)


@app.command()
def similar(
    model_file: shared.ModelFile,
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="Ids or titles.")],
    n: Length = 10,
    only: Only = None,
    exclude: Exclude = None,
    out: ListFile = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """List the items nearest to an item.

    \b
    Example:
      steepest recommend similar movies "Toy Story" -n 5
    """
    inputs = [model_file, *(only or ()), *(exclude or ())]
    target = _output(out, force, as_json, inputs) if out else None
    with progress("Searching"):
        from steepest.jobs.recommend.item_lookup import find_item, find_items
        from steepest.jobs.recommend.presentation import annotate_similar, similar_table
        from steepest.jobs.recommend.run import load_recommender

        model = load_recommender(model_file)[0]
        rows = model.similar_items(
            list(dict.fromkeys(find_item(model, name) for name in items)),
            n,
            only=find_items(model, only) if only else None,
            exclude=find_items(model, exclude) if exclude else None,
        )
        rows = annotate_similar(model, rows)
    if not _write_rows(rows, target, as_json, "similar"):
        groups = rows.partition_by("item", maintain_order=True)
        _print_tables([similar_table(model, group) for group in groups])


def _read_history(model: "Recommender", path: Path) -> "pl.DataFrame":
    from steepest.jobs.recommend.reading import read_interactions
    from steepest.jobs.recommend.summary import InteractionColumns

    table = read_interactions(path, InteractionColumns(), model.scale_.feedback)
    frame = table.frame
    for note in table.notes:
        if note.code in ("missing-user", "missing-item", "unmatched-returns"):
            print_err(f"Note: {note.message}")
    if n_unknown := int((model.items_.ids.lookup(frame["item"], "item") < 0).sum()):
        print_err(f"Note: {n_unknown:,} rows of {path} have items that the model does not know.")
    return frame


def _output(out: Path | None, force: bool, as_json: bool, inputs: list[Any]) -> RowWriter:
    default = (run_name(inputs[0], "lists"), "recommendations.csv")
    return RowWriter(out, force, as_json, inputs, default)


def _write_rows(rows: "pl.DataFrame", target: RowWriter | None, as_json: bool, key: str) -> bool:
    """Write the rows as a file, CSV or JSON. Returns false if none of those was asked for."""
    from steepest.report import count

    path = target and target.write(rows)
    if as_json:
        print_json({"out": path, "rows": rows.height} if target else {key: rows.to_dicts()})
    elif target and not target.is_printed:
        print_out(f"Wrote {count(rows.height, 'row')} to {path}")
    return bool(target or as_json)


def _print_tables(tables: list["ReportTable"]) -> None:
    from steepest.report import Report

    Report("Recommendations", tables or ["No item is left to list."]).print()
