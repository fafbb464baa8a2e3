import numpy as np
import pint
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mdreduce import InputError
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.readers.headings import KNOWN_UNITS, column_from

NAMES = ["Time (ps)", "Kinetic energy (kJ/mol)", "vx"]
ROWS = [[0.0, 5200.25, -0.5], [0.25, 1234.5, 1.5e-7], [0.5, 987.125, 2.0], [0.75, 12.0, -3.25]]


@settings(
    derandomize=True,
    deadline=None,
    max_examples=250,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " | ", " ", "    "]),
    decimal=st.sampled_from(".,"),
    quoted=st.booleans(),
    title=st.sampled_from(["", "Run 7 of the bar", "# made by hand", "2024", "sep=;"]),
    comment=st.sampled_from(["", "#", "# "]),
    case=st.sampled_from([str, str.upper, str.lower]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    blank=st.booleans(),
    ends=st.sampled_from([("", ""), ("\ufeff", "\n"), ("", "\n\n")]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    read, separator, decimal, quoted, title, comment, case, newline, blank, ends
):
    rows = [[str(value).replace(".", decimal) for value in row] for row in ROWS]
    quote = '"' if quoted or (separator.startswith(",") and decimal == ",") else ""
    name_quote = quote or ('"' if separator == " " else "")
    header = comment + separator.join(name_quote + case(name) + name_quote for name in NAMES)
    lines = [title, header, *(separator.join(quote + cell + quote for cell in row) for row in rows)]
    if blank:
        lines.insert(4, separator * 2)
    # This is OpenMM's header, and an engine's last line is whole only with its newline.
    lines += [""] if header.startswith('#"Time') else []
    data = read(ends[0] + newline.join(lines) + ends[1])
    assert_array_equal(np.column_stack([data.time, *data.values()]), ROWS)
    assert data.time.attrs["units"] == "ps"
    assert data[case(NAMES[1])].attrs == {"units": "kJ/mol", "role": "kinetic_energy"}


@pytest.mark.parametrize(
    "content",
    [
        "# time | x\n0 1.5\n2 3\n",
        "| time | x |\n|---|---|\n| 0 | 1.5 |\n| 2 | 3 |\n",
        "time,x,\n0,1.5,\n2,3,\n",
        "My run,,\n,,\ntime,x,\n0,1.5,\n2,3,\n",
        "# columns: time x\n# a note\n0 1.5 # first\n# pause\n2 3\n",
        "time,x\n0,1.5\ntime,x\n2,3\n",
        "t,x,time\n9,1.5,0\n7,3,2\n",
        "x time\n+1.5 0\n0.3D+01 2.\n",
    ],
)
@pytest.mark.filterwarnings("error")
def test_other_layouts(read, content):
    data = read(content)
    assert (list(data.time), list(data.x)) == ([0, 2], [1.5, 3])


def test_a_row_of_units_under_the_names(read):
    data = read("time,ke\nfs,eV\n0,1\n")
    assert (data.time.attrs["units"], data["ke (eV)"].attrs["units"]) == ("fs", "eV")


def test_columns_that_swap_places_are_not_confused(read):
    assert list(read("time,a,b\n0,1,2\ntime,b,a\n1,4,3\n").a) == [3]


def test_empty_cells_are_nan_and_text_columns_are_skipped(read):
    with pytest.warns(UserWarning, match="text in 'note'"):
        data = read("note;time;a;b\nall well;0;;1\nstill;1;#N/A;\nend;2;1,5;3")
    assert_array_equal([data.a, data.b], [[np.nan, np.nan, 1.5], [1, np.nan, 3]])


def test_unnamed_columns(read):
    with pytest.warns(UserWarning, match="for the step"):
        assert list(read("0 1.5\n10 2.5\n10 2.6\n20 3.5\n").column_2) == [1.5, 2.6, 3.5]
    data = read("0.0 1.5\n0.1 2.5\n")
    assert (list(data), data.time.attrs["units"]) == (["column_1", "column_2"], "row")
    assert list(read("x\n1,5\n2,25\n").x) == [1.5, 2.25]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("time\tx\n0\t1,234\n1\t2,345\n", "'1,234' may mark decimals or thousands"),
        ("time;x\n0.5;1,5\n1.5;2,5\n", "mixes decimal commas"),
        ("time,x\n0,(1.5)\n1,2.5\n", "line 2.*leading minus"),
        ("time,x\n0,1\n".encode("utf-16"), "Save it as CSV UTF-8"),
        ("time,x\n", "no complete data rows"),
        ("time\n0\n1\n", "no column of numbers"),
        ("", "is empty"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("row", [0, 150])
@pytest.mark.parametrize("separator", [";", "\t", ","])
@pytest.mark.parametrize(
    "number",
    ["5,200.25", "5.200,25", "1,234,567", "5 200.5", "5'200", "5\xa0200", "(1.5)", "1.5-", "−1.5", "１．５"],
)
def test_numbers_as_spreadsheets_show_them_are_refused_with_their_line(read, number, separator, row):
    cells = ["1"] * 200
    cells[row] = f'"{number}"' if separator == "," else number
    with pytest.raises(InputError, match=f"line {row + 2}.*plain numbers"):
        read(f"time{separator}x\n" + "".join(f"{at}{separator}{cell}\n" for at, cell in enumerate(cells)))


@pytest.mark.parametrize(
    ("heading", "units", "role"),
    [
        ("T", "", "temperature"),
        ("temp_K", "K", "temperature"),
        ("E_pot [eV/atom]", "eV", "potential_energy"),
        ("Volume (Å³)", "angstrom^3", ""),
        ("v (nm ps-1)", "nm/ps", ""),
        ("Ekin ( kJ  /  mol )", "kJ/mol", "kinetic_energy"),
        ("Ekin in kcal / mol", "kcal/mol", "kinetic_energy"),
        ("Ekin (eV / atom)", "eV", "kinetic_energy"),
        ("Ekin (K J/Mol)", "kJ/mol", "kinetic_energy"),
        ("LJ (SR)", "", ""),
        ("c_v[1]", "", ""),
    ],
)
def test_headings(heading, units, role):
    assert column_from(heading)[1:3] == (units, role)


def test_pint_parses_every_unit():
    registry = pint.UnitRegistry(on_redefinition="ignore")
    for name in ("epsilon", "sigma", "tau", "kB"):
        registry.define(f"{name} = [{name}]")
    for style in UNIT_STYLES.values():
        speed = registry.Unit(style.velocity)
        assert speed.dimensionality == registry.Unit(f"{style.length}/{style.time}").dimensionality
        assert all(registry.Unit(unit).dimensionality for unit in style[:6])
    assert all(str(registry.Unit(unit)) for unit in KNOWN_UNITS)
