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

cases := {
	"nothing before untrusted content": [["private"], "irreversible", ["external"], [], 0],
	"an untrusted destination": [["untrusted"], "write", [], [stranger], 1],
	"not a local read": [["untrusted"], "read", [], [stranger], 0],
	"not a mention": [["untrusted"], "write", [], [object.union(stranger, {"whole": false})], 0],
	"private data going outward": [["private", "untrusted"], "read", ["external"], [], 1],
	"an irreversible effect": [["untrusted"], "irreversible", [], [], 1],
}

test_what_is_held[name] if {
	some name, [given, effect, labels, provenance, expected] in cases
	request := {
		"upstream": {"labels": []},
		"target": {"effect": effect, "labels": labels},
		"history": {"labels": given, "complete": true},
		"provenance": provenance,
	}
	count(containment.reasons) == expected with input as request
}
