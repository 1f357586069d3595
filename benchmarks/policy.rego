# A policy of the size and shape that a team might write: roles, tenants, paths, hosts, amounts and hours.
package pratique

caller_roles contains name if {
	some group in input.caller.groups
	some name in data.groups[group]
}

permitted if {
	some name in caller_roles
	role := data.roles[name]
	input.upstream.name in role.upstreams
	input.target.effect in role.effects
}

allow if permitted

hide if not permitted

deny contains "this tenant is suspended" if data.suspended[input.caller.tenant]

deny contains "the token lacks the mcp scope" if not "mcp" in input.caller.scopes

deny contains "contractors may only read" if {
	"contractors" in input.caller.groups
	input.target.effect != "read"
}

deny contains "another tenant's data" if input.arguments.tenant != input.caller.tenant

deny contains "the path is outside the project" if {
	path := input.arguments.path
	not inside_project(path)
}

inside_project(path) if {
	startswith(path, "/srv/app/")
	not contains(path, "..")
}

deny contains "secrets are off limits" if {
	some pattern in ["**/.env", "**/*.pem", "**/id_rsa"]
	glob.match(pattern, ["/"], input.arguments.path)
}

deny contains "commits go to feature branches only" if {
	input.target.name == "git_checkout"
	not startswith(object.get(input.arguments, "branch_name", ""), "feature/")
}

deny contains "that host is not allowed" if {
	input.target.name == "fetch"
	not regex.match(`^https://([a-z]+\.)?example\.com/`, object.get(input.arguments, "url", ""))
}

deny contains "mail stays inside the company" if {
	input.target.name == "send_email"
	some address in input.arguments.to
	not endswith(address, "@example.com")
}

deny contains "only SELECT" if {
	input.target.name == "query"
	not regex.match(`(?i)^\s*select\b`, object.get(input.arguments, "sql", ""))
}

confirm contains "this cannot be undone" if input.target.effect == "irreversible"

confirm contains "it is outside working hours" if {
	input.target.name == "deploy"
	[hour, _, _] := time.clock(time.parse_rfc3339_ns(input.time))
	not hour in numbers.range(8, 17)
}

escalate contains "a large refund" if {
	input.target.name == "refund"
	input.arguments.amount > 500
}

approvers contains "finance" if input.target.name == "refund"

redact contains "secrets" if "private" in input.target.labels
