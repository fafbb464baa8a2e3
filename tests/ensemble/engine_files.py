"""Small files as engines write them."""

import numpy as np


def write(path, header, rows, footer=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (" ".join(f"{value:.10g}" for value in row) for row in rows)
    path.write_text(header + "\n" + "".join(f"{line}\n" for line in lines) + footer)


def lammps_block(steps, timestep=0.01, start=0.0, wave=None):
    """Time is start + step·timestep, and v_wave is the step unless given."""
    wave = steps if wave is None else wave
    rows = "".join(
        f"{step} {start + step * timestep:.8g} 2 3 -5 {value}\n"
        for step, value in zip(steps, wave, strict=True)
    )
    return (
        f"run {steps[-1] - steps[0]}\nStep Time Temp KinEng TotEng v_wave\n{rows}"
        f"Loop time of 1 on 1 procs for {steps[-1] - steps[0]} steps with 100 atoms\n"
    )


def lammps_log(path, *blocks, units="lj", timestep=0.01):
    path.parent.mkdir(parents=True, exist_ok=True)
    setup = f"LAMMPS (2 Aug 2023)\nunits {units}\ntimestep {timestep}\n"
    setup += "thermo_style custom step time temp ke etotal v_wave\n"
    path.write_text(setup + "reset_timestep 0\n".join(blocks))


def ave_time(path, steps, values):
    write(path, "# Time-averaged data for fix probe\n# TimeStep v_probe", np.c_[steps, values])


def dump(path, columns, frames):
    """`frames` is (frame, atom, column). Frames are 10 steps apart, and atoms are written last first."""
    text = ""
    for index, frame in enumerate(frames):
        text += f"ITEM: TIMESTEP\n{10 * index}\nITEM: NUMBER OF ATOMS\n{len(frame)}\n"
        text += "ITEM: BOX BOUNDS pp pp pp\n0 10\n0 10\n0 10\n" + f"ITEM: ATOMS id {columns}\n"
        text += "".join(
            f"{atom} {' '.join(map(str, row))}\n" for atom, row in list(enumerate(frame, 1))[::-1]
        )
    path.write_text(text)


def xvg(path, time_unit, name, unit, rows):
    header = f'@ xaxis label "Time ({time_unit})"\n@ yaxis label "({unit})"\n@TYPE xy\n@ s0 legend "{name}"'
    write(path, header, rows)
