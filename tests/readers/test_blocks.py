import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mdreduce import InputError

HEADER = "# Time-averaged data for fix a\n# TimeStep c_k\n"
ASE = "Time[ps]  Etot[eV]  Epot[eV]  Ekin[eV]  T[K]\n"


def stretch(steps, value):
    return HEADER + "".join(f"{step} {value}\n" for step in steps)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(2, 8)), min_size=1, max_size=5))
def test_stretches_join_as_if_written_one_row_at_a_time(read, stretches):
    blocks, content = [{}], ""
    for value, (start, length) in enumerate(stretches):
        content += stretch(range(start, start + length), value)
        if blocks[-1] and start <= min(blocks[-1]):
            blocks.append({})
        earlier = {step: old for step, old in blocks[-1].items() if step < start}
        blocks[-1] = earlier | dict.fromkeys(range(start, start + length), value)
    for index, block in enumerate(blocks):
        data = read(content, block=index)
        assert dict(zip(data.step.values, data.c_k.values, strict=True)) == block
        assert data.attrs["blocks"] == len(blocks)


def test_a_restart_is_reported(read):
    with pytest.warns(UserWarning, match="restart goes back to 2"):
        read(stretch(range(5), 1) + stretch(range(2, 7), 2))


def test_a_missing_block_or_format_names_its_key(read):
    with pytest.raises(InputError, match="`block` from 0 to 1"):
        read(stretch(range(3), 1) * 2, block=2)
    with pytest.raises(InputError, match="Did you mean 'lammps-log'"):
        read(stretch(range(3), 1), format="lammpslog")


def test_a_fused_row_is_dropped_and_located(read):
    with pytest.warns(UserWarning, match="line 4, '20 1.30 3'"):
        assert list(read(HEADER + "10 1\n20 1.30 3\n40 4\n").c_k) == [1, 4]


def test_a_row_that_lost_its_first_digit_erases_no_others(read):
    with pytest.warns(UserWarning, match="out of order"):
        data = read(stretch([0, 50, 100, 110, 20, 130], 1))
    assert list(data.step) == [0, 50, 100, 110, 130]


def test_distinct_rows_with_equal_rounded_times_are_kept(read):
    true = 0.00004 * np.arange(11)
    with pytest.warns(UserWarning, match="rounded times"):
        data = read(ASE + "".join(f"{time:.4f} 1 2 {row} 300\n" for row, time in enumerate(true)))
    assert_allclose(data.time, true)
    assert list(data["Ekin[eV]"]) == list(range(11))


def test_time_that_stands_still_gives_way_to_steps(read):
    with pytest.warns(UserWarning, match="keyed on step"):
        data = read("#     Step Nr.   Time[fs]   Kin.[a.u.]\n 1 0.0 5\n 2 0.0 6\n 3 0.0 7\n")
    assert (list(data.time), data.time.attrs["units"]) == ([1, 2, 3], "step")


def test_a_missing_time_follows_from_the_step(read):
    with pytest.warns(UserWarning, match="keyed on step"):
        assert_allclose(read("step,time,x\n0,,1\n10,1.5,2\n20,,3\n30,2.5,4\n").time, [1, 1.5, 2, 2.5])


def test_rows_sorted_backwards_are_refused(read):
    with pytest.raises(InputError, match="Sort the rows"):
        read("time,x\n3,1\n2,1\n1,1\n0,1\n")


def test_columns_are_kept_by_name_or_pattern(read):
    table = "time,vx1,vx2,c_v[1],Energy (eV)\n0,1,2,3,4\n"
    assert list(read(table, columns=["vx*", "absent"])) == ["vx1", "vx2"]
    assert list(read(table, columns=["c_v[1]", "energy"])) == ["c_v[1]", "Energy (eV)"]
    with pytest.raises(InputError, match="Did you mean 'vx1'"):
        read(table, columns=["vy1"])
