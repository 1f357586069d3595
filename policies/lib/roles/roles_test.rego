package lib.roles_test

import data.lib.roles

caller := {"caller": {"groups": ["a"], "roles": ["b"]}, "upstream": {"name": "git"}, "target": {"effect": "read"}}

test_a_group_or_a_role_counts if {
	roles.has("a") with input as caller
	roles.has("b") with input as caller
	not roles.has("c") with input as caller
}

test_a_role_needs_all_three if {
	roles.permits([{"groups": ["a"], "upstreams": ["*"], "effects": ["read"]}], caller)
	not roles.permits([{"groups": ["a"], "upstreams": ["*"], "effects": ["write"]}], caller)
	not roles.permits([{"groups": ["a"]}], caller)
}
