import gzip
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from readers.engine_files import DUMP_HEAD, SAMPLES, VECTOR, edr

import mdreduce
from mdreduce import InputError
from mdreduce.readers import source
from mdreduce.readers.numbers import parse_lines

NUMBERS = st.builds(format, st.floats(), st.sampled_from(["", ".8g", "+.3e", ".17g", ".0f", ">14.4f"]))
FIELDS = st.one_of(*[NUMBERS] * 8, st.sampled_from(["x", "1,5", "[1]", "true", "1.2.3", "007", '"1"', "1e"]))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.one_of(st.lists(NUMBERS, min_size=2, max_size=2), st.lists(FIELDS, max_size=3)), max_size=4)
)
def test_numbers_are_those_of_float_whichever_parser_runs(rows):
    lines = [" ".join(row) for row in rows]
    expected, others = [], []
    for index, row in enumerate(rows):
        try:
            first, second = map(float, row)
            expected.append([first, second])
        except ValueError:
            others.append(index)
    values, found = parse_lines("".join(line + "\n" for line in lines).encode(), 2)
    assert_array_equal(values, np.reshape(expected, (-1, 2)))
    assert list(found) == others


def test_a_table_that_outgrows_its_room(read):
    rows = np.random.default_rng(0).integers(1000, size=(150_000, 2))
    text = "a b\n" + "".join(f"{a} {b}\n" for a, b in rows.tolist())
    for content in (text, gzip.compress(text.encode(), 1)):
        assert_array_equal(read(content).to_dataarray().T, rows)


def test_a_short_row_and_a_long_one_do_not_cancel():
    assert parse_lines(b"1\n2 3 4\n5 6\n", 2)[0].tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gzip.compress(b"0 0\n" * (1 << 18)) * 10_000, "expands more than the limit"),
        (lambda: b"1" * (5 << 20), "line longer than the limit"),
        (lambda: b"1," * 60_000 + b"\n", "limit of 50,000 columns"),
        (lambda: SAMPLES["dump"].content.replace(b"ATOMS\n3", b"ATOMS\n" + b"9" * 15), "above the limit"),
        (lambda: VECTOR + "0 999999999\n1 5\n", "no complete data rows"),
        (lambda: struct.pack(">iii", -55555, 5, 2**31 - 1) + bytes(99), "list of energy terms"),
        (
            lambda: edr().replace(struct.pack(">iii", 2, 0, 0), struct.pack(">iii", 2, 0, 2**30)),
            "no complete",
        ),
        (lambda: gzip.compress(b"time x\n0 1\n")[:10] + b"\xff" * 20, "cannot be read"),
    ],
)
def test_absurd_files_are_refused(read, make, cause):
    with pytest.raises(InputError, match=cause):
        read(make())


def test_a_path_that_is_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="cannot be read"):
            mdreduce.read(path)


def test_selecting_brings_a_dump_under_the_limit_on_numbers(read, monkeypatch):
    monkeypatch.setattr(source, "MOST_VALUES", 10)
    with pytest.raises(InputError, match="Select fewer"):
        read(SAMPLES["dump"].content)
    assert read(SAMPLES["dump"].content, select=[1], columns=["c_k"]).c_k.size == 6


def test_one_atom_streams_out_of_a_dump(tmp_path):
    atoms = "".join(f"{atom} {atom / 8} 0.125 0.125\n" for atom in range(1, 5001))
    frame = DUMP_HEAD.replace("ATOMS\n3", "ATOMS\n5000") + "ITEM: ATOMS id vx vy vz\n" + atoms
    path = tmp_path / "dump"
    path.write_text("".join(frame.format(s=step) for step in range(200)))
    xr.Dataset(coords={"time": [0]})  # xarray imports more on first use
    tracemalloc.start()
    data = mdreduce.read(path, select=[4000], columns=["vx"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert data.vx.values.tolist() == [[500]] * 200
    assert peak < path.stat().st_size / 2


def test_listing_imports_nothing_heavy(tmp_path):
    (tmp_path / "table").write_text("time x\n0 1\n")
    code = "import sys, mdreduce.readers as r; r.list_blocks(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "table"], text=True).split()
    assert not {"jax", "xarray", "pandas", "scipy"} & set(modules)
