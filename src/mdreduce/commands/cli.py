"""The `mdreduce` command. Each subcommand imports only what it needs, so that it starts quickly."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence

from mdreduce.core.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if arguments[:1] == ["run"]:
            from mdreduce.commands.run import run

            run(arguments[1:])
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            _dispatch(_parser(), arguments)
    except (BrokenPipeError, KeyboardInterrupt) as stop:
        return 128 + (signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGPIPE)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def _dispatch(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    options = parser.parse_args(arguments)
    if options.version:
        from importlib.metadata import version

        print("mdreduce", version("mdreduce"))
    elif options.command == "inspect":
        from mdreduce.commands.inspect import describe

        for index, file in enumerate(options.files):
            print("\n" * bool(index) + describe(file, options.format))
    elif options.command == "init":
        from mdreduce.commands.init import unpack_example, write_config

        if options.example and options.files:
            parser.error("give either --example or FILES")
        print(unpack_example() if options.example else write_config(options.files))
    else:
        parser.print_help()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mdreduce",
        description="Reduced ODE and SDE models from molecular-dynamics runs, with error bars that hold.",
        epilog="To begin: mdreduce init runs/ && mdreduce run",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", title="commands")

    inspect = commands.add_parser(
        "inspect", help="print a file's format, blocks, columns, units and time range"
    )
    inspect.add_argument("files", nargs="+", metavar="FILE")
    inspect.add_argument("--format", help="the format, if the content does not tell it")

    init = commands.add_parser("init", help="write a commented config.yaml for your runs")
    init.add_argument(
        "files", nargs="*", metavar="FILES", help="folders, files or patterns (default: this folder)"
    )
    init.add_argument("--example", action="store_true", help="unpack the example's runs and config")

    commands.add_parser("run", help="run the workflow on ./config.yaml; takes any Snakemake option")
    return parser
