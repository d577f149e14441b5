from srrl_app.scoring.comparison import compare_with_prior
from srrl_app.scoring.inputs import resolve_reader_inputs


def assess_growth(case):
    """Return the growth that scoring derives from a reader's values."""
    return compare_with_prior(resolve_reader_inputs(case)).growth
