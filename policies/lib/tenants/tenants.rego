# Tenant isolation. A caller with no tenant owns nothing.
package lib.tenants

is_own(name) if {
	is_string(name)
	name != ""
	name == input.caller.tenant
}

# The upstream has the label `tenant:NAME` for the caller's tenant.
owns_upstream if {
	some label in input.upstream.labels
	startswith(label, "tenant:")
	is_own(trim_prefix(label, "tenant:"))
}
