"""`mdreduce run`: Snakemake on the packaged workflow."""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from mdreduce.core.bundle import BUNDLE

PROFILES = BUNDLE / "workflow" / "profiles"
SETS_CORES = re.compile(r"-[cje]|--(cores|jobs|profile|executor)(=|$)")
HELP = """\
usage: mdreduce run [SNAKEMAKE OPTIONS]

Run the workflow on ./config.yaml, redoing only what is out of date.

  --cores N           cores to use (default: all)
  -n                  check the config and list the jobs, without running them
  -d DIR              run in DIR, on DIR/config.yaml
  --configfile FILE   use this config
  --profile slurm     submit the jobs to Slurm; `generic` is for any other queue

`snakemake --help` lists the other options."""


def run(arguments: list[str]) -> NoReturn:
    if {"-h", "--help"} & set(arguments):
        print(HELP)
        sys.exit()
    _check_config_files(arguments)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *snakemake_arguments(arguments)])


def _check_config_files(arguments: list[str]) -> None:
    """Snakemake reads a `--configfile` before the workflow can, and with no limit on its size."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", action="extend", default=[])
    for file in parser.parse_known_args(arguments)[0].configfile:
        from mdreduce.config.limits import check_size
        from mdreduce.config.yaml_file import read_yaml

        check_size(read_yaml(file), file)


def snakemake_arguments(arguments: list[str]) -> list[str]:
    """The user's arguments, with the Snakefile, the path of a shipped profile, and all cores by default."""
    given = [
        part for one in arguments for part in (one.split("=", 1) if one.startswith("--profile=") else [one])
    ]
    for index, name in enumerate(given[1:], 1):
        if (
            given[index - 1] == "--profile"
            and name in ("slurm", "generic")
            and not any(Path(name).glob("*.yaml"))
        ):
            given[index] = str(PROFILES / name)
    has_cores = "SNAKEMAKE_PROFILE" in os.environ or any(map(SETS_CORES.match, given))
    return [*([] if has_cores else ["--cores", "all"]), "--snakefile", str(BUNDLE / "Snakefile"), *given]
