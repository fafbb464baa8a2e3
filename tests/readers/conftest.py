import pytest

import mdreduce


@pytest.fixture
def read(tmp_path):
    """`mdreduce.read` on a file with the given content, under a name that says nothing."""

    def read_content(content, name="output", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return mdreduce.read(path, **options)

    return read_content
