package pratique_test

import data.pratique

roles := {
	"engineer": {"groups": ["engineering"], "upstreams": ["*"], "effects": ["read", "write", "irreversible"]},
	"contractor": {"groups": ["contractors"], "upstreams": ["git"], "effects": ["read"]},
	"anyone": {"groups": ["*"], "upstreams": ["time"], "effects": ["*"]},
}

call(groups, upstream, effect) := {
	"protocol": "mcp",
	"revision": "2026-07-28",
	"method": "tools/call",
	"time": "2026-01-05T09:30:00Z",
	"caller": {
		"issuer": "https://idp.example.com",
		"subject": "user-1",
		"tenant": null,
		"client": null,
		"actor": null,
		"actors": [],
		"roles": [],
		"scopes": [],
		"groups": groups,
		"claims": {},
	},
	"upstream": {"name": upstream, "audience": null, "labels": []},
	"target": {"kind": "tool", "name": "example", "digest": null, "effect": effect, "labels": []},
	"arguments": {},
	"history": {"labels": [], "sources": {}, "complete": true},
	"provenance": [],
}

offered(given, request) if {
	pratique.allow with input as request with data.roles as given
	not pratique.hide with input as request with data.roles as given
}

withheld(given, request) if {
	not pratique.allow with input as request with data.roles as given
	pratique.hide with input as request with data.roles as given
}

test_without_roles_nobody_is_allowed if {
	every none in [null, {}, []] {
		withheld(none, call([], "git", "read"))
	}
}

test_a_role_for_everyone_covers_a_caller_without_groups if {
	offered({"everyone": {"groups": ["*"], "upstreams": ["*"], "effects": ["*"]}}, call([], "git", "write"))
}

test_a_role_grants_its_upstreams_and_effects if offered(roles, call(["contractors"], "git", "read"))

test_a_role_grants_no_other_effect if withheld(roles, call(["contractors"], "git", "write"))

test_a_role_grants_no_other_upstream if withheld(roles, call(["contractors"], "calendar", "read"))

test_a_caller_without_a_role_gets_nothing if withheld(roles, call(["sales"], "git", "read"))

test_a_star_stands_for_any if {
	offered(roles, call(["engineering"], "calendar", "write"))
	offered(roles, call([], "time", "write"))
}

test_a_group_named_star_is_no_wildcard if withheld(roles, call(["*"], "git", "read"))

test_a_malformed_role_grants_nothing if {
	every malformed in ["engineer", {"engineer": {"groups": ["engineering"]}}] {
		withheld(malformed, call(["engineering"], "git", "read"))
	}
}

test_irreversible_effects_are_confirmed if {
	"this cannot be undone" in pratique.confirm with input as call([], "git", "irreversible")
}

test_reversible_effects_are_not_said_to_be_final if {
	not "this cannot be undone" in pratique.confirm with input as call([], "git", "write")
}
