import numpy as np
import pytest
from ringdowns import traces

import mdreduce
from mdreduce.api.fitting import check_fit

TIME = np.linspace(0, 10, 60)
DECAYS = traces(
    TIME,
    {"time": "ps", "signal": "K"},
    signal=20 * np.exp(-0.5 * TIME) + 0.2 * np.random.default_rng(0).normal(size=(3, 60)),
)
KEYS = {"model": "relaxation", "observe": "signal", "errors": "gaussian"}


def test_a_quantity_is_reported_in_the_chosen_unit_and_still_simulates(tmp_path):
    fit = mdreduce.fit(DECAYS, **KEYS, units={"rate_1": "1/ns"})
    assert fit["rate_1"]["unit"] == fit.groups["posterior"]["rate_1"].attrs["units"] == "1/ns"
    assert fit["rate_1"]["estimate"] == pytest.approx(500, rel=0.05)
    assert fit.groups["posterior"]["rate_1"].median() == pytest.approx(500, rel=0.05)
    assert fit.runs.query("parameter == 'rate_1'")["lower"].tolist() == pytest.approx([500] * 3, rel=0.1)
    fit.save(tmp_path)
    again = mdreduce.simulate(mdreduce.load_fit(tmp_path), noise=False)
    assert again["signal"][0].to_numpy() == pytest.approx(20 * np.exp(-0.5 * TIME), abs=0.5)


@pytest.mark.parametrize(
    ("units", "cause"),
    [({"rate_1": "nm"}, "units.rate_1: cannot convert 1/ps"), ({"rat": "1/ns"}, "reports no 'rat'")],
)
def test_a_wrong_unit_or_name_is_refused_before_the_fit(units, cause):
    with pytest.raises(mdreduce.InputError, match=cause):
        check_fit(DECAYS, **KEYS, units=units)
