package lib.emails_test

import data.lib.emails

test_listed if emails.all_at(["A.b+c@Corp.example", "d@eu.corp.example"], {"corp.example", "*.corp.example"})

test_unlisted_or_unclear if {
	every address in [
		"a@evilcorp.example", "a@corp.example.evil.example", "a@evil.example,b@corp.example", "a%evil.example@corp.example",
		"a@corp.example <a@evil.example>", "a@corp.example\nbcc: b@evil.example", null, 1,
	] {
		not emails.all_at(["b@corp.example", address], {"corp.example"})
	}
}

test_a_text_is_no_list if not emails.all_at("b@corp.example", {"corp.example"})
