"""``steepest recommend fit``, ``user`` and ``similar``."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.reading import with_reading
from steepest.cli.shared import (
    Force,
    Json,
    ModelFile,
    OutDir,
    Seed,
    TableFile,
    command_group,
    note,
    print_json,
    progress,
    say,
)
from steepest.core.errors import SteepestError

app = command_group(
    help="""Learn from ratings or clicks, and recommend items.

    \b
    Example:
      steepest recommend fit ratings.csv --items movies.csv --out movies
      steepest recommend user movies 42
      steepest recommend similar movies "Toy Story"
    """
)
_DEFAULT_NAME = "recommendations.csv"


def _option(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False, **limits)


Length = Annotated[int, _option("N", "Items in a list. Default: 10.", "-n", "--n", "--top", min=1)]
Only = Annotated[
    list[str] | None,
    _option("ITEM|FILE", "Keep to this item, or to those in this table. May be repeated."),
]
Exclude = Annotated[
    list[str] | None,
    _option("ITEM|FILE", "Leave out this item, or those in this table. May be repeated."),
]
ListFile = Annotated[
    Path | None,
    _option("FILE", "Write a .csv, .tsv, .xlsx, .parquet or .jsonl file; - prints CSV.", "--out"),
]


@app.command()
@with_reading
def fit(
    file: TableFile,
    reading: Any,
    items: Annotated[
        list[Path] | None, _option("FILE", "Items' titles, categories and more. May be repeated.")
    ] = None,
    users: Annotated[
        list[Path] | None, _option("FILE", "Users' features, for two-tower. May be repeated.")
    ] = None,
    user: Annotated[str | None, _option("COL", "The column of user ids.")] = None,
    item: Annotated[str | None, _option("COL", "The column of item ids.")] = None,
    rating: Annotated[str | None, _option("COL", "The column of ratings or amounts.")] = None,
    time: Annotated[str | None, _option("COL", "The column of times, or none.")] = None,
    title: Annotated[str | None, _option("COL", "The column of titles in --items.")] = None,
    feedback: Annotated[
        str | None, _option("KIND", "ratings, binary or implicit. Default: as the values suggest.")
    ] = None,
    model: Annotated[
        str | None,
        _option(
            "NAME",
            "collaborative (default), or two-tower (default with --users), which learns from "
            "--items and --users and so can score items that nobody has rated.",
        ),
    ] = None,
    factors: Annotated[int | None, _option("N", "The length of the vectors.", min=1)] = None,
    regularization: Annotated[
        float | None, _option("LAMBDA", "Default: chosen on validation rows.", min=0)
    ] = None,
    out: OutDir = None,
    force: Force = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit a recommender, and score it beside the mean and the most popular items.

    FILE has a row for each rating, click or purchase. Columns with the usual names are recognised.
    It writes model.steepest, report.html and result.json.

    \b
    Example:
      steepest recommend fit ratings.csv --items movies.csv --out movies
      steepest recommend fit orders.csv --user buyer --item sku --feedback implicit
    """
    from steepest.jobs.outputs import MODEL, REPORT, OutputFolder, run_name

    folder = OutputFolder(out, run_name(file, "recommend"), force)
    settings = {"n_factors": factors, "regularization": regularization}
    with progress("Reading") as on_progress:
        from steepest.jobs.recommend.fit import fit_recommender
        from steepest.jobs.recommend.reading import Columns

        result = fit_recommender(
            file,
            columns=Columns(user, item, rating, time),
            feedback=feedback,
            items=items or (),
            users=users or (),
            title=title,
            model=model,
            settings={name: value for name, value in settings.items() if value is not None},
            options=reading,
            seed=seed,
            on_progress=on_progress,
        )
        on_progress(0.95, "Saving")
        result.save(folder)
    if as_json:
        print_json(result.to_dict() | {"out": folder.path})
        return
    result.report().print()
    say(f"\nModel:  {folder.path / MODEL}\nReport: {folder.path / REPORT}")


@app.command("user")
def for_users(
    model_file: ModelFile,
    users: Annotated[
        list[str] | None, typer.Argument(metavar="[USER]...", help="User ids.", show_default=False)
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every user, to a file.")] = False,
    n: Length = 10,
    rated: Annotated[
        list[str] | None, _option("ITEM=RATING", "A new rating by this user. May be repeated.")
    ] = None,
    history: Annotated[Path | None, _option("FILE", "A table of new ratings or clicks.")] = None,
    only: Only = None,
    exclude: Exclude = None,
    by: Annotated[
        str, _option("blend|rating", "Rank by interest and rating (default), or by rating alone.")
    ] = "blend",
    candidates: Annotated[
        int | None, _option("N", "Retrieve this many items, and rank only those.", min=1)
    ] = None,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Retrieve with faiss (the index extra).")
    ] = False,
    out: ListFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """List items that a user has not met, with the reason for each.

    A new user needs no retraining: give --rated or --history. With neither, the list is the most
    popular items, and says so.

    \b
    Example:
      steepest recommend user movies 42
      steepest recommend user movies --rated "Alien=5" --rated "Grease=1"
      steepest recommend user movies --all --out lists.csv
    """
    from steepest.jobs.outputs import OutputFolder, run_name

    if everyone == bool(users or rated) and (everyone or not history):
        raise SteepestError("Name the users, or give --all, but not both. A new one needs --rated.")
    if rated and (history or len(users or ()) > 1):
        raise SteepestError("--rated is for one user. For several, give only --history.")
    if by != "blend" and (candidates or approximate):
        raise SteepestError("Retrieval ranks by the blend. Leave out --by.")
    _check_output(out, force, as_json, [model_file, history, *(only or ()), *(exclude or ())])
    folder = OutputFolder(None, run_name(model_file, "lists")) if everyone and not out else None
    with progress("Recommending"):
        from steepest.jobs.recommend import lists
        from steepest.jobs.recommend.reading import Columns, read_events
        from steepest.recommend import TwoStage
        from steepest.tables import write_table

        model, events = lists.load_recommender(model_file), None
        asked = model.user_ids_ if everyone else users and list(dict.fromkeys(users))
        if rated:
            asked = users or ["(new)"]
            events = lists.rated_history(model, asked[0], rated)
        elif history:
            events = read_events(history, Columns(), model.scale_.feedback).frame
            if unknown := int((model.items_.ids.positions(events["item"], "item") < 0).sum()):
                note(
                    f"Note: {unknown:,} rows of {history} have items that the model does not know."
                )
        options = {**_filters(model, only, exclude), "history": events, "explain": True}
        if candidates or approximate:
            stages = TwoStage(model, candidates or 200, approximate=approximate)
            rows = stages.recommend(asked, n, **options)
        else:
            rows = model.recommend(asked, n, by=by, **options)
        rows = lists.with_words(model, rows, events)
        if folder:
            with folder.writing() as stage:
                write_table(rows, stage / _DEFAULT_NAME)
            _say_written(rows, folder.path / _DEFAULT_NAME, as_json)
            return
    if not _delivered(rows, out, as_json, "recommendations"):
        groups = rows.partition_by("user", maintain_order=True)
        _show([lists.list_table(model, one, f"For user {one['user'][0]}") for one in groups])


@app.command()
def similar(
    model_file: ModelFile,
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="Ids or titles.")],
    n: Length = 10,
    only: Only = None,
    exclude: Exclude = None,
    out: ListFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """List the items nearest to an item.

    \b
    Example:
      steepest recommend similar movies "Toy Story" -n 5
    """
    _check_output(out, force, as_json, [model_file, *(only or ()), *(exclude or ())])
    with progress("Searching"):
        from steepest.jobs.recommend import lists

        model = lists.load_recommender(model_file)
        ids = list(dict.fromkeys(lists.find_item(model, name) for name in items))
        rows = model.similar_items(ids, n, **_filters(model, only, exclude))
        rows = lists.similar_with_words(model, rows)
    if not _delivered(rows, out, as_json, "similar"):
        groups = rows.partition_by("item", maintain_order=True)
        names = [lists.name_of(model, one["item"][0]) for one in groups]
        pairs = zip(groups, names, strict=True)
        _show([lists.list_table(model, one, f"Like {name}") for one, name in pairs])


def _filters(model: Any, only: list[str] | None, exclude: list[str] | None) -> dict[str, Any]:
    from steepest.jobs.recommend.lists import named_items

    return {
        "only": named_items(model, only) if only else None,
        "exclude": named_items(model, exclude) if exclude else None,
    }


def _check_output(out: Path | None, force: bool, as_json: bool, inputs: list[Any]) -> None:
    from steepest.jobs.outputs import check_output_file
    from steepest.tables import check_table_path

    if out == Path("-") and as_json:
        raise SteepestError("--json and '--out -' both need standard output. Give one of them.")
    if out and out != Path("-"):
        check_output_file(out, force, inputs)
        check_table_path(out)


def _delivered(rows: Any, out: Path | None, as_json: bool, key: str) -> bool:
    """Write the rows as a file, CSV or JSON, if any of those was asked for."""
    from steepest.tables import write_table
    from steepest.tables.writing import csv_bytes

    if out == Path("-"):
        sys.stdout.buffer.write(csv_bytes(rows))
    elif out:
        write_table(rows, out)
        _say_written(rows, out, as_json)
    elif as_json:
        print_json({key: rows.to_dicts()})
    return bool(out or as_json)


def _say_written(rows: Any, out: Path, as_json: bool) -> None:
    from steepest.report import count

    if as_json:
        print_json({"out": out, "rows": rows.height})
    else:
        say(f"Wrote {count(rows.height, 'row')} to {out}")


def _show(tables: list[Any]) -> None:
    from steepest.report import Report

    Report("Recommendations", tables or ["No item is left to list."]).print()
