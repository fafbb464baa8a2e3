# Snakemake applies this to every call, because it lies beside the Snakefile.
# One failed fit does not stop the others.
keep-going: true
# After a kill, the next call redoes what was cut short.
rerun-incomplete: true
# mdreduce takes a lock of its own, which does not outlive a killed call.
nolock: true
# A result with a new date and the same content, as after a copy, runs nothing again. The default is 1 MB.
max-checksum-file-size: 500MB
scheduler: greedy
quiet: [host, reason]
