import bz2
import gzip
import lzma
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from readers.engine_files import KINETIC, ROWS, SAMPLES, series

from mdreduce import InputError
from mdreduce.readers import FORMATS, TRAJECTORIES, list_blocks, source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
every_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
quick = {
    "derandomize": True,
    "deadline": None,
    "suppress_health_check": [HealthCheck.function_scoped_fixture],
}


def assert_is_prefix(data, sample):
    rows = data.sizes["time"]
    assert_allclose(series(data, sample), KINETIC[:rows], rtol=1e-12)
    assert_allclose(data.time, sample.time[:rows], rtol=1e-12)
    return rows


def test_each_format_has_a_sample():
    assert {sample.format for sample in SAMPLES.values()} | {"netcdf", *TRAJECTORIES} == set(FORMATS)


@every_sample
def test_a_whole_file_gives_its_values_and_units(read, sample):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if sample.format == "table" else "error")
        data = read(sample.content)
    assert assert_is_prefix(data, sample) == ROWS
    assert data.attrs["format"] == sample.format
    assert (data[sample.column].attrs["units"], data.time.attrs["units"]) == (sample.units, sample.time_unit)


@every_sample
def test_the_listing_agrees_with_the_data(read, tmp_path, sample):
    data = read(sample.content)
    (block,) = list_blocks(tmp_path / "output")
    assert [column.name for column in block.columns] == list(data.data_vars)
    assert (block.rows, block.last_time, block.attrs) == (ROWS, data.time[-1], data.attrs)
    assert block.size == data.sizes.get(block.dimension, 0)


@every_sample
def test_compression_line_endings_and_chunk_borders_change_nothing(read, monkeypatch, sample):
    plain = read(sample.content)
    copies = [module.compress(sample.content) for module in (gzip, bz2, lzma)]
    if sample.format != "edr":
        copies.append(b"\xef\xbb\xbf" + sample.content.replace(b"\n", b"\r\n"))
    for copy in copies:
        assert read(copy).identical(plain)
    monkeypatch.setattr(source, "CHUNK_BYTES", 97)
    assert read(copies[-1], format=sample.format).identical(plain)


@every_sample
def test_a_file_cut_at_any_byte_gives_a_prefix_or_is_refused(read, sample):
    lengths = set()
    for size in range(len(sample.content) + 1):
        with suppress(InputError):
            data = read(sample.content[:size])
            lengths.add(assert_is_prefix(data, sample))
    assert lengths >= set(range(2, ROWS + 1))


@settings(max_examples=100, **quick)
@given(st.sampled_from(list(SAMPLES.values())), st.sampled_from([gzip, bz2, lzma]), st.floats(0, 1))
def test_a_cut_archive_gives_a_prefix_or_is_refused(read, sample, module, share):
    packed = module.compress(sample.content)
    with suppress(InputError):
        assert_is_prefix(read(packed[: int(share * len(packed))]), sample)


@settings(max_examples=500, **quick)
@given(st.sampled_from(list(SAMPLES.values())), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=4))
def test_damage_anywhere_leaves_a_rising_clock_or_is_refused(read, sample, share, lost, junk):
    at = int(share * len(sample.content))
    with suppress(InputError):
        data = read(sample.content[:at] + junk + sample.content[at + lost :])
        assert (np.diff(data.time) > 0).all()
