# Roles by group, upstream and effect.
package lib.roles

# Each role lists `groups`, `upstreams` and `effects`, where "*" stands for any.
permits(table, request) if {
	some role in table
	includes_any(role.groups, request.caller.groups)
	includes_any(role.upstreams, [request.upstream.name])
	includes_any(role.effects, [request.target.effect])
}

# The caller has this group or role.
has(name) if name in input.caller.groups

has(name) if name in input.caller.roles

includes_any(listed, _) if "*" in listed

includes_any(listed, values) if {
	some value in values
	value in listed
}
