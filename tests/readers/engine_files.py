"""One small file for each format, written from known values as the engine would write it."""

import struct
from typing import NamedTuple

import numpy as np

ROWS = 6
STEP = 10 * np.arange(1, ROWS + 1)
TIME = 0.002 * STEP
KINETIC = np.round(123.4567 + 11.1111 * np.sin(STEP), 4)
TEMPERATURE = np.round(300 + np.cos(STEP), 2)
VALUES = list(zip(STEP.tolist(), TIME.tolist(), KINETIC.tolist(), TEMPERATURE.tolist(), strict=True))
MEMORY = "Per MPI rank memory allocation (min/avg/max) = 3 | 3 | 3 Mbytes\n"
LOOP = "Loop time of 0.1 on 1 procs for 50 steps with 108 atoms\n"
LAMMPS_START = "LAMMPS (22 Jul 2025)\nunits metal\ntimestep 0.002\nfix 1 all nve\nrun 50\n" + MEMORY


class Sample(NamedTuple):
    format: str
    content: bytes
    column: str
    """The one that holds KINETIC; in a file of frames, for the id 2."""
    units: str
    time: np.ndarray
    time_unit: str


def text(header, row, footer=""):
    return (
        header + "".join(row.format(s=s, t=t, k=k, T=T, fs=1000 * t) for s, t, k, T in VALUES) + footer
    ).encode()


def xdr_string(word):
    return struct.pack(">I", len(word)) + word.encode() + bytes(-len(word) % 4)


def edr(version=5, real="d", extra_block=False, values=VALUES):
    terms = {"Kinetic En.": "kJ/mol", "Temperature": "K"}
    if version == 1:
        content = struct.pack(">i", 2) + b"".join(map(xdr_string, terms))
    else:
        content = struct.pack(">iii", -55555, version, 2)
        content += b"".join(xdr_string(name) + xdr_string(unit) for name, unit in terms.items())
    for step, time, kinetic, temperature in values:
        if version == 1:
            content += struct.pack(f">{real}iiii3i", time, step, 2, 0, 0, 0, 0, 0)
            content += struct.pack(f">8{real}", kinetic, 0, 0, 0, temperature, 0, 0, 0)
            continue
        content += struct.pack(f">{real}iidqiqd", -2e10, -7777777, version, time, step, 10, 10, 0.002)
        content += struct.pack(">iii", 2, 0, extra_block) + struct.pack(">4i", 6, 1, 2, 3) * extra_block
        content += struct.pack(f">3i6{real}", 0, 0, 0, kinetic, 1, 2, temperature, 3, 4)
        content += struct.pack(">3d", 7, 8, 9) * extra_block
    return content


AMBER_STEP = (
    " NSTEP = {s:8d}   TIME(PS) = {t:11.3f}  TEMP(K) = {T:8.2f}  PRESS =********\n"
    " Etot   =      -100.0000  EKtot   = {k:14.4f}  EPtot      =      -200.0000\n"
    " 1-4 NB =         6.2500\n " + "-" * 78 + "\n\n"
)
DUMP_HEAD = "ITEM: TIMESTEP\n{s}\nITEM: NUMBER OF ATOMS\n3\nITEM: BOX BOUNDS pp pp pp\n0 1\n0 1\n0 1\n"
GPUMD_ROW = "{T:20.10e}{k:20.10e}" + f"{-1.5:20.10e}" * 7 + "\n"
NAMD_ROW = "ENERGY: {s:7d}" + " 1.0000" * 8 + " {k:.4f} -5.0000 {T:.4f} -9.0000 -5.0000 300.0000\n\n"
MULTI_ROW = "------------ Step {s:10d} ----- CPU = 0.1 (sec) ------\nTemp = {T} Press = 1.5 \nKinEng = {k} \n"
YAML_HEAD = "---\nkeywords: ['Step', 'Temp', 'KinEng', ]\ndata:\n"
ENERGIES = '@    title "GROMACS Energies"\n@    xaxis  label "Time (ps)"\n@    yaxis  label "(K), (kJ/mol)"\n'
IPI = (
    "# column   1     --> step : The step.\n# column   2     --> time{picosecond} : The time.\n"
    "# cols.    3-5   --> atom_v(0) : A velocity.\n"
    "# column   6     --> kinetic_md{electronvolt} : An energy.\n"
)
OSZICAR_STEP = (
    "       N       E                     dE             d eps       ncg\n"
    "DAV:   1    -0.4E+02   -0.1E-01   -0.2E-01   96\n"
    "{s:6d} T= {T:5.0f}. E= -.40126502E+02 F= -.40431392E+02 E0= -.40431392E+02"
    "  EK= {k} SP= 0.00E+00 SK= 0.00E+00\n"
)
AVE = "# Time-averaged data for fix a\n"
VECTOR = AVE + "# TimeStep Number-of-rows\n# Row c_k\n"
CHUNK = "# Chunk-averaged data for fix c and group all\n# Timestep Number-of-chunks Total-count\n"


def lammps_log(header, row, footer=""):
    return Sample("lammps-log", text(LAMMPS_START + header, row, footer + LOOP), "KinEng", "eV", TIME, "ps")


def by_step(format, header, row, footer=""):
    return Sample(format, text(header, row, footer), "c_k", "", STEP, "step")


SAMPLES = {
    "log": lammps_log("   Step   Temp   KinEng\n", "{s:10d}   {T:<14} {k:<14}\n"),
    "log multi": lammps_log("", MULTI_ROW),
    "log yaml": lammps_log(YAML_HEAD, "  - [{s}, {T}, {k}, ]\n", "...\n"),
    "scalar": by_step("lammps-ave-time", AVE + "# TimeStep c_t c_k\n", "{s} {T} {k}\n"),
    "scalar yaml": by_step(
        "lammps-ave-time",
        AVE + "# TimeStep c_k\n---\nkeywords: ['Step', 'c_k', ]\ndata:\n",
        "  - [{s}, {k}, ]\n",
    ),
    "vector": by_step("lammps-ave-time", VECTOR, "{s} 3\n1 {T}\n2 {k}\n3 7\n"),
    "vector yaml": by_step(
        "lammps-ave-time",
        VECTOR + "---\nkeywords: ['c_k', ]\ndata:\n",
        "  {s}:\n  - [{T}, ]\n  - [{k}, ]\n  - [7, ]\n",
        "...\n",
    ),
    "chunk": by_step("lammps-ave-chunk", CHUNK + "# Chunk Ncount c_k\n", "{s} 2 9\n  1 4 {T}\n  2 5 {k}\n"),
    "dump": by_step("lammps-dump", "", DUMP_HEAD + "ITEM: ATOMS type id c_k\n1 3 {T}\n1 1 0.5\n2 2 {k}\n"),
    "fix print": by_step("table", "# Fix print output for fix p\n", "{s} {T} {k}\n")._replace(
        column="column_3"
    ),
    "xvg": Sample(
        "xvg",
        text(ENERGIES + '@ s0 legend "Temperature"\n@ s1 legend "Kinetic En."\n', " {t:.6f} {T} {k:.6e}\n"),
        *("Kinetic En.", "kJ/mol", TIME, "ps"),
    ),
    "edr": Sample("edr", edr(extra_block=True), "Kinetic En.", "kJ/mol", TIME, "ps"),
    "edr 1": Sample("edr", edr(version=1), "Kinetic En.", "kJ/mol", TIME, "ps"),
    "amber": Sample("amber", text("  Amber 22 PMEMD  2022\n", AMBER_STEP), "EKtot", "kcal/mol", TIME, "ps"),
    "namd": Sample(
        "namd",
        text("Info: NAMD 2.14\nInfo: TIMESTEP 2\n", NAMD_ROW),
        "KINETIC",
        "kcal/mol",
        1000 * TIME,
        "fs",
    ),
    "openmm": Sample(
        "openmm",
        text('#"Progress (%)" "Time (ps)" "Kinetic Energy (kJ/mole)"\n', "{s}.0% {t} {k}\n"),
        *("Kinetic Energy (kJ/mole)", "kJ/mol", TIME, "ps"),
    ),
    "cp2k": Sample(
        "cp2k",
        text("#     Step Nr.   Time[fs]   Cons Qty[a.u.]   Kin.[a.u.]\n", "  {s} {fs} -3.5 {k}\n"),
        *("Kin.[a.u.]", "hartree", 1000 * TIME, "fs"),
    ),
    "plumed": Sample("plumed", text("#! FIELDS time t\n#! SET min_t -pi\n", " {t} {k}\n"), "t", "", TIME, ""),
    "colvars": by_step(
        "colvars",
        "# step         dv                    c_k\n",
        "{s:12d}   ( 1.0e+00 , {T:21.14e} , 3.0e+00 )  {k:21.14e}\n",
    ),
    "correlate": by_step(
        "lammps-ave-correlate",
        "# Time-correlated data for fix a\n# Time c_k\n# Timestep: 100\n",
        "{s} {k} \n",
    )._replace(time_unit=""),
    "ipi": Sample(
        "ipi",
        text(IPI, " {s:.8e} {t:.8e} 1.0 2.0 3.0 {k:.8e} \n"),
        *("kinetic_md", "eV", TIME, "ps"),
    ),
    "evp": Sample(
        "evp",
        text("#   nfi  time(ps)  Tion(K)  etot  EXX  EVDW\n", " {s} {t:.6E} {T} {k}\n"),
        "etot",
        "hartree",
        TIME,
        "ps",
    ),
    "oszicar": Sample("oszicar", text("", OSZICAR_STEP), "EK", "eV", STEP, "step"),
    "ase": Sample(
        "ase",
        text("Time[ps]  Etot[eV]  Epot[eV]  Ekin[eV]  T[K]\n", "{t:<10.4f} 1.0 2.0 {k} {T}\n"),
        *("Ekin[eV]", "eV", TIME, "ps"),
    ),
    "gpumd": Sample("gpumd", text("", GPUMD_ROW), "K", "eV", np.arange(ROWS), "row"),
    "gpumd header": Sample(
        "gpumd",
        text("# dump_thermo 10\n# dt_output 2.0e+01 fs\n# columns T KE PE sxx syy szz ax by cz\n", GPUMD_ROW),
        *("KE", "eV", 1000 * TIME, "fs"),
    ),
}


def series(data, sample):
    variable = data[sample.column]
    return variable.sel(dict.fromkeys(variable.dims[1:], 2)).values
