"""A user's whole script: read one table, fit it and save the fit.

python fit_file.py TABLE FOLDER KEYS_AS_JSON
"""

import json
import sys
from pathlib import Path

import mdreduce

table, folder, keys = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
traces = mdreduce.load_ensemble(files=[table.name], variables={keys["observe"]: "value"}, root=table.parent)
mdreduce.fit(traces, root=Path(__file__).parent, **keys).save(folder)
