package lib.containment_test

import data.lib.containment

stranger := {
	"kind": "email",
	"value": "x@y.example",
	"path": ["to"],
	"whole": true,
	"origin": "untrusted",
	"source": null,
}

held(given, effect, labels, provenance) := count(reasons) if {
	request := {
		"upstream": {"name": "u", "audience": null, "labels": []},
		"target": {"kind": "tool", "name": "t", "digest": null, "effect": effect, "labels": labels},
		"history": {"labels": given, "sources": {}, "complete": true},
		"provenance": provenance,
	}
	reasons := containment.reasons with input as request
}

test_nothing_is_held_before_untrusted_content if held(["private"], "irreversible", ["external"], []) == 0

test_an_untrusted_destination_is_held if held(["untrusted"], "write", [], [stranger]) == 1

test_a_local_read_is_not if held(["untrusted"], "read", [], [stranger]) == 0

test_a_mention_is_not if held(["untrusted"], "write", [], [object.union(stranger, {"whole": false})]) == 0

test_private_data_going_outward_is_held if held(["private", "untrusted"], "read", ["external"], []) == 1

test_an_irreversible_effect_is_held if held(["untrusted"], "irreversible", [], []) == 1
