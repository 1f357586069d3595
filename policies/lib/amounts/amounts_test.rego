package lib.amounts_test

import data.lib.amounts

test_within if {
	every amount in [0, 99.5, 100, "100.00"] {
		amounts.at_most(amount, 100)
	}
}

test_beyond_or_unclear if {
	every amount in [100.01, -1, "100.01", "1,000", "1e9", "010", "", null, false, [1]] {
		not amounts.at_most(amount, 100)
	}
}

test_the_limit_is_a_number if not amounts.at_most(5, "1")
