package lib.hours_test

import data.lib.hours

test_hours_follow_the_zone_and_its_summer_time if {
	inside := {"2026-01-05T08:00:00Z", "2026-07-06T07:00:00Z"}
	outside := {"2026-01-05T07:59:00Z", "2026-01-05T16:00:00Z", "2026-01-04T12:00:00Z"}
	inside == {moment |
		some moment in (inside | outside)
		hours.within("09:00", "17:00", hours.weekdays, "Europe/Oslo") with input as {"time": moment}
	}
}
