"""A user's whole script: read the runs in the working folder, fit them and save the fit.

python user_script.py ENSEMBLE_KEYS_AS_JSON FIT_KEYS_AS_JSON
"""

import json
import sys

import mdreduce

ensemble, keys = map(json.loads, sys.argv[1:])
mdreduce.fit(mdreduce.load_ensemble(**ensemble), **keys).save("results/fits/fit")
