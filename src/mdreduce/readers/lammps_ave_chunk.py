"""Files of LAMMPS's `fix ave/chunk`. They are laid out as those of `fix ave/time` in vector mode."""

import re

from mdreduce.readers.lammps_ave_time import segments

__all__ = ["recognises", "segments"]

# The titles may be the user's own, so any one of the three will do.
MARK = re.compile(rb"(.*\n){0,2}# (Chunk-averaged data|Timestep Number-of-chunks|Chunk .*Ncount)")


def recognises(head: bytes) -> bool:
    return bool(MARK.match(head))
