"""The guarantee's premises, over random settings and messages. `slow_checks` tries many more."""

from tests.privacy.neighbours import UNUSUAL, check


def test_one_more_row_changes_no_form_or_error_and_moves_no_sum_beyond_its_sensitivity(tmp_path):
    shares = [check(seed, tmp_path) for seed in range(len(UNUSUAL))]
    # Some rows must reach the bound, or the sites may merely have refused everything.
    assert sum(share is not None and share > 0.9 for share in shares) >= 3
