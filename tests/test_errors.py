import pickle

import pytest

from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors

ERROR = SrrlError(ErrorCode.SEVERAL_SERIES, "Select one.", parameter="series", count=2)


def test_error_keeps_code_message_and_fields_when_pickled():
    assert vars(pickle.loads(pickle.dumps(ERROR))) == vars(ERROR)


def test_mark_prior_scan_errors_renames_parameter_and_keeps_other_fields():
    with pytest.raises(SrrlError) as raised, mark_prior_scan_errors():
        raise ERROR.copy_with()
    assert raised.value.code == "several_series"
    assert raised.value.fields == {"parameter": "prior_series", "count": 2, "scan": "prior"}
    assert raised.value.format_message(str.upper) == "Prior scan: Select one. Use PRIOR_SERIES."
