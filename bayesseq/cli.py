"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import bayesseq as bs


def demo(arguments: argparse.Namespace) -> None:
    model, truth = bs.recurrence.example()
    print(model, end="\n\n")
    fit = model.fit(random_seed=1)
    table = fit.summary().iloc[:, :4]
    table.insert(0, "truth", [truth.get(label, float("nan")) for label in table.index])
    print(table.to_string(float_format="{:.2f}".format), fit.convergence, sep="\n\n")
    names = (Path(f"demo{f'-{number}' if number else ''}.png") for number in range(sys.maxsize))
    path = next(name for name in names if not name.exists())
    fit.plot().savefig(path, dpi=130)
    print(f"The figure is in {path}.")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bayesseq", description=bs.__doc__)
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("demo", help="fit simulated data and show the estimates beside the truth").set_defaults(
        run=demo
    )
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (bs.DataError, bs.ModelError) as error:
        print(f"bayesseq: {error}", file=sys.stderr)
        return 1
    return 0
