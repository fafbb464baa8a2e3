"""Run one job of the workflow: job.py TASK_FILE THREADS."""

import os
import sys

# A conda environment holds the libraries but not mdreduce. It comes last, so the environment's own win.
sys.path.extend(filter(None, os.environ.get("MDREDUCE_HOME", "").split(os.pathsep)))

from mdreduce.workflow.runner import main

main(*sys.argv[1:])
