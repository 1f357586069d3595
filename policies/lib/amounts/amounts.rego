# Amounts. Rego orders values of different types, so a bare `<=` would let null or false through.
package lib.amounts

# A number, or plain decimal text, from zero up to the limit.
at_most(amount, limit) if {
	is_number(amount)
	is_number(limit)
	amount >= 0
	amount <= limit
}

at_most(amount, limit) if {
	is_string(amount)
	is_number(limit)
	regex.match(`^(0|[1-9]\d{0,17})(\.\d{1,18})?$`, amount)
	to_number(amount) <= limit
}
