# Working hours, by the time in the input.
package lib.hours

weekdays := {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday"}

# From `start` until before `end`, both written as "09:00", on these days, in a zone such as "Europe/Oslo".
within(start, end, days, zone) if {
	every bound in [start, end] {
		regex.match(`^\d\d:\d\d$`, bound)
	}
	now := [time.parse_rfc3339_ns(input.time), zone]
	time.weekday(now) in days
	[hour, minute, _] := time.clock(now)
	clock := sprintf("%02d:%02d", [hour, minute])
	clock >= start
	clock < end
}
