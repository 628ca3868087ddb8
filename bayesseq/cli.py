"""The command line. A model's options come from its signature, so a new model needs nothing here."""

import argparse
import inspect
import json
import re
import sys
import warnings
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import bayesseq as bs
from bayesseq.core.formula import Factor, parse
from bayesseq.datasets.simulations import families
from bayesseq.workflow import display, saving, summary
from bayesseq.workflow.fitting import METHODS

FAMILIES = families()
MODELS = [
    each for each in vars(bs).values() if inspect.isclass(each) and issubclass(each, bs.Model) and each is not bs.Model
]
TABLES = ("actors", "dyads", "sessions")


def demo(arguments: argparse.Namespace) -> None:
    model, truth = FAMILIES[arguments.family].example()
    print(model, end="\n\n")
    values = model.draw_parameters(1, truth, np.random.default_rng(0))[0]
    fit = model.fit(random_seed=1).aligned(values)
    flat, labels = summary.by_label(list(model.parameters), values)
    table = summary.intervals(fit).rename(columns={"lower": "5.5%", "upper": "94.5%"})
    table.insert(0, "truth", dict(zip(labels, flat, strict=True)))
    print(table.to_string(float_format="{:.2f}".format), fit.convergence, sep="\n\n")
    path = next(path for number in count() if not (path := Path(f"demo{f'-{number}' * bool(number)}.png")).exists())
    fit.plot().savefig(path, dpi=130)
    print(f"The figure is in {path}.")


def fit(arguments: argparse.Namespace) -> None:
    stem = re.sub(r"\.(nc|html)$", "", arguments.out or "") or f"{Path(arguments.file).name.split('.')[0]}-fit"
    saved, page = (_free(Path(f"{stem}{suffix}"), arguments.force) for suffix in (".nc", ".html"))
    data_options, options = (
        {name.removeprefix(prefix): value for name, value in vars(arguments).items() if name.startswith(prefix)}
        for prefix in ("data_", "model_")
    )
    model = arguments.kind(arguments.kind.data_type(arguments.file, **data_options), **options)
    print(model, end="\n\n", file=sys.stderr)
    settings = {name: getattr(arguments, name) for name in ("draws", "tune", "chains", "cores", "target_accept")}
    result = model.fit(arguments.method, random_seed=arguments.seed, **settings)
    print(*result.describe(), result.summary().to_string(float_format=display.number), sep="\n")
    result.save(saved, log_likelihood=False)
    print(f"The fit is in {saved}. Writing the report.", file=sys.stderr)
    result.report(page, random_seed=arguments.seed)
    print(f"The report is in {page}.", file=sys.stderr)


def report(arguments: argparse.Namespace) -> None:
    page = _free(Path(arguments.out or Path(arguments.file).with_suffix(".html")), arguments.force)
    if page.resolve() == Path(arguments.file).resolve():
        raise bs.DataError("The report would replace the fit itself. Choose another name with --out.")
    bs.load(arguments.file).report(page)
    print(f"The report is in {page}.", file=sys.stderr)


def _free(path: Path, force: bool) -> Path:
    """Checked before the work, so that none is lost."""
    if path.exists() and not force:
        raise bs.DataError(f"{path} exists. Choose another name with --out, or pass --force to replace it.")
    if not path.parent.is_dir():
        raise bs.DataError(f"There is no folder '{path.parent}'. Make it, or choose another with --out.")
    return path


def _value(text: str) -> Any:
    """JSON, a word, or objects such as `Tokens(text, vocabulary=500) + Codes(speaker)`."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(plain, value))
        if not isinstance(value, Factor) or not value.is_call:
            return str(value) if isinstance(value, Factor) else value
        if value.name not in saving.OPTION_TYPES:
            raise argparse.ArgumentTypeError(f"'{value.name}' is none of {', '.join(saving.OPTION_TYPES)}.")
        return saving.OPTION_TYPES[value.name](*map(plain, value.args), **{k: plain(v) for k, v in value.kwargs})

    try:
        if re.match(rf"({'|'.join(saving.OPTION_TYPES)})\(", text):
            objects = [plain(term.factors[0]) for term in parse(text).terms]
            return objects[0] if len(objects) == 1 else objects
        if text.lower() in ("none", "true", "false"):
            return {"none": None, "true": True, "false": False}[text.lower()]
        if re.match(r"[\[{]|-?[\d.]+([eE][-+]?\d+)?$", text):
            return json.loads(
                re.sub(r"^(-?)\.", r"\g<1>0.", text), object_hook=lambda d: bs.Prior(**d) if "distribution" in d else d
            )
    except (ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _add_options(parser: argparse.ArgumentParser, kind: type, prefix: str, taken: Sequence[str] = ()) -> list[str]:
    """An option for each of a constructor's arguments but the first."""
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    group = parser.add_argument_group(f"options of bs.{kind.__name__}")
    for each in parameters:
        required, hint = each.default is each.empty, str(each.annotation)
        if each.name == "formula":
            group.add_argument(
                f"{prefix}formula", metavar="formula", **{} if required else {"nargs": "?", "default": each.default}
            )
            continue
        is_text = hint in ("<class 'str'>", "str | None") or each.name in TABLES
        choices = " | ".join(re.findall(r"'(\w+)'", hint)) if "Literal" in hint else ""
        group.add_argument(
            f"--{each.name.replace('_', '-')}{'-column' * (each.name in taken)}",
            dest=prefix + each.name,
            metavar="FILE" if each.name in TABLES else "COLUMN" if is_text and prefix == "data_" else "VALUE",
            type=str if is_text else _value,
            required=required,
            default=argparse.SUPPRESS,
            help=choices or (None if required or each.default in (None, ()) else f"default: {each.default}"),
        )
    return [each.name for each in parameters]


def _parser() -> argparse.ArgumentParser:
    ending = "Exit codes: 0 done, 1 bad data or model, 2 bad usage, 130 interrupted."
    parser = argparse.ArgumentParser(prog="bayesseq", description=bs.__doc__, epilog=ending)
    parser.add_argument("--version", action="version", version=bs.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    command = commands.add_parser("demo", help="fit simulated data, and show the estimates beside the truth")
    command.add_argument("family", nargs="?", default="recurrence", choices=FAMILIES)
    command.set_defaults(run=demo)

    command = commands.add_parser(
        "fit", help="fit a model to a file; print the summary, and write the fit and a report"
    )
    models = command.add_subparsers(required=True, metavar="model")
    for kind in MODELS:
        name, line = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", kind.__name__).lower(), str(kind.__doc__).splitlines()[0]
        sub = models.add_parser(
            name, aliases=[kind.__name__] * (name != kind.__name__), help=line, description=line, allow_abbrev=False
        )
        sub.add_argument("file", help=f"the {kind.data_type.noun}: CSV, TSV, gzip, Excel or Parquet")
        _add_options(sub, kind.data_type, "data_", taken=_add_options(sub, kind, "model_"))
        sub.add_argument("--method", choices=METHODS, default="nuts")
        for option, default in (("draws", 1000), ("tune", None), ("chains", 4), ("cores", None), ("seed", None)):
            sub.add_argument(f"--{option}", type=int, default=default, metavar="N")
        sub.add_argument("--target-accept", type=float, metavar="SHARE")
        sub.add_argument(
            "--out", metavar="STEM", help="write STEM.nc and STEM.html (default: the file's name, with -fit)"
        )
        sub.add_argument("--force", action="store_true", help="replace files that exist")
        sub.set_defaults(run=fit, kind=kind)

    command = commands.add_parser("report", help="write the HTML report of a saved fit")
    command.add_argument("file", help="a saved fit")
    command.add_argument("--out", metavar="PAGE", help="default: the file's name, with .html")
    command.add_argument("--force", action="store_true", help="replace a page that exists")
    command.set_defaults(run=report)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        try:
            arguments.run(arguments)
        except (bs.DataError, bs.ModelError, OSError) as error:
            print(f"bayesseq: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0
