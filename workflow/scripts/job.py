"""Run one job of the workflow: job.py TASK_FILE THREADS."""

import sys
from pathlib import Path

# A conda environment holds the libraries but not mdreduce, which lies beside or around this script.
home = Path(__file__).resolve().parents[2]
sys.path.append(str(home.parents[1] if home.name == "bundled" else home / "src"))

from mdreduce.workflow.runner import main  # noqa: E402

sys.exit(main(*sys.argv[1:]))
