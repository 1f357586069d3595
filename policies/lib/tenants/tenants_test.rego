package lib.tenants_test

import data.lib.tenants

test_only_the_callers_tenant_is_its_own if {
	tenants.is_own("north") with input.caller.tenant as "north"
	not tenants.is_own("south") with input.caller.tenant as "north"
	not tenants.is_own(null) with input.caller.tenant as null
}

test_an_upstream_is_owned_by_its_label if {
	labels := ["north", "tenant:south"]
	tenants.owns_upstream with input.caller.tenant as "south" with input.upstream.labels as labels
	not tenants.owns_upstream with input.caller.tenant as "north" with input.upstream.labels as labels
}
