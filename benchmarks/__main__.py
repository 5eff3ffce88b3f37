"""Run benchmark suites and print their tables as Markdown.

A suite is a module in ``benchmarks/suites`` with ``CASES``: a dict from a case's name to a
function that measures it and returns rows, each a dict from column heading to cell.
"""

import argparse
import importlib
import pkgutil
import sys

from benchmarks import suites
from benchmarks.harness import describe_machine, markdown_table


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=names)
    parser.add_argument("cases", nargs="*", help="run only the cases whose names start so")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    arguments = parser.parse_args()

    cases = importlib.import_module(f"benchmarks.suites.{arguments.suite}").CASES
    chosen = [name for name in cases if name.startswith(tuple(arguments.cases or [""]))]
    if arguments.list or not chosen:
        print("\n".join(cases))
        return
    rows = []
    for name in chosen:
        found = list(cases[name]())
        print(name, *found, sep="\n", file=sys.stderr)  # A long run shows its progress.
        rows += found
    print(describe_machine())
    for headings in dict.fromkeys(map(tuple, rows)):
        print(f"\n{markdown_table([row for row in rows if tuple(row) == headings])}")


if __name__ == "__main__":
    main()
