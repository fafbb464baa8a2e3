"""Keep the results folder true to the config, and the user's files in it safe."""

import shutil
import sys
from pathlib import Path

from mdreduce.core.errors import InputError
from mdreduce.core.ownership import Digest, adopt, move_own, read_record, refuse_to_replace, remove_own
from mdreduce.workflow.layout import Destination, Layout
from mdreduce.workflow.plan import Plan

REMEDY = "put the results elsewhere with `results: FOLDER` in the config"
# Figures come first, because they lie inside the other job's folder.
JOBS_OF = {
    "ensemble": ("draw_screening", "screen"),
    "fit": ("draw_fit", "fit"),
    "series": ("gather_conditions",),
}


def protect_users_files(plan: Plan, digest: Digest) -> None:
    """Raise an `InputError` if a job would replace an input, or any file that mdreduce did not write.

    Snakemake deletes a job's outputs before it starts, so this cannot be left to the jobs.
    """
    destinations = [destination for task in plan.tasks.values() for destination in task.destinations]
    for destination in destinations:
        at_risk = _at_risk(destination)
        for path in at_risk:
            if _is_input(path, plan):
                raise InputError(
                    f"{path} is an input of this study, and would be replaced. Move it, or {REMEDY}."
                )
        refuse_to_replace(at_risk, REMEDY, digest)
    # Every workflow starts by reading. Without that job's folder of logs, the hidden folders are not ours.
    if not Path(plan.layout.log("read")).parents[1].is_dir():
        refuse_to_replace([task.log for task in plan.tasks.values()], REMEDY)
    for destination in destinations:
        adopt(destination.folder)


def set_aside_removed(plan: Plan) -> None:
    """Move the results of fits and ensembles that have left the config to `.outdated`."""
    layout = plan.layout
    for kind, names in plan.names.items():
        for name in sorted(_logged(layout, kind).difference(names)):
            files = [path for one in _destinations(layout, kind, name) for path in one.own_files()]
            if any(_is_input(path, plan) for path in files):
                continue
            for destination in _destinations(layout.outdated, kind, name):
                remove_own(destination.folder, destination.own_files())
            _move(kind, name, layout, layout.outdated)
            if files:
                noun = "ensemble" if kind == "ensemble" else "fit"
                where = _destinations(layout.outdated, kind, name)[-1].folder
                print(
                    f"The {noun} {name} has left the config. Its results are now in {where}.",
                    file=sys.stderr,
                )


def bring_back_restored(plan: Plan) -> None:
    """A fit or an ensemble that returns to the config gets its results back, and need not run again."""
    layout = plan.layout
    for kind, names in plan.names.items():
        for name in (_logged(layout.outdated, kind) - _logged(layout, kind)).intersection(names):
            if not any(path.exists() for one in _destinations(layout, kind, name) for path in one.paths):
                # If this is a dry run and the name leaves again, the next call must have a job to run.
                plan.tasks["report",].state("finished").unlink(missing_ok=True)
                _move(kind, name, layout.outdated, layout)


def _at_risk(destination: Destination) -> list[Path]:
    """The paths that the job may write. Where it has written before, the record gives their names."""
    folder = destination.folder
    if destination.patterns and (record := read_record(folder)):
        return [*destination.paths, *map(folder.joinpath, record)]
    return [*destination.paths, *(path for pattern in destination.patterns for path in folder.glob(pattern))]


def _is_input(path: Path, plan: Plan) -> bool:
    return path.exists() and (path.stat().st_dev, path.stat().st_ino) in plan.input_inodes


def _logged(layout: Layout, kind: str) -> set[str]:
    """The names that the workflow has run. A folder that the user has copied or saved there has no log."""
    folder = Path(layout.log(JOBS_OF[kind][-1])).parent
    return {str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.log")}


def _destinations(layout: Layout, kind: str, name: str) -> list[Destination]:
    return [one for job in JOBS_OF[kind] for one in layout.destinations(job, {kind: name})]


def _move(kind: str, name: str, source: Layout, target: Layout) -> None:
    for old, new in zip(_destinations(source, kind, name), _destinations(target, kind, name), strict=True):
        move_own(old.folder, old.own_files(), new.folder)
    for old_path, new_path in zip(_hidden(source, kind, name), _hidden(target, kind, name), strict=True):
        if old_path.exists():
            shutil.rmtree(new_path, ignore_errors=True)
            new_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(old_path, new_path)


def _hidden(layout: Layout, kind: str, name: str) -> list[Path]:
    """An ensemble's folder of batches, and the logs."""
    batches = [str(Path(layout.batch).parent)] if kind == "ensemble" else []
    return [Path(template.format(**{kind: name})) for template in (*batches, *map(layout.log, JOBS_OF[kind]))]
