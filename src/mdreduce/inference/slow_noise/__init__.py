"""Error bars that allow for noise too slow for one run to measure.

Thermal fluctuations decay as the signal does (Onsager's regression hypothesis). Such noise looks like a
change of the parameters, so the fit absorbs it, and maximum likelihood then finds too little of it. Here the
path is linearised, and the noise is integrated over. All replicas, and their scatter, weigh its strengths.
"""
