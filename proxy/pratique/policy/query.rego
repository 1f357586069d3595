# What the proxy asks OPA. It is loaded beside a workspace's policies.
package pratique_query

# Each answer carries the digest that was loaded with the data, so a server that lacks this release gives no answer.
# The input is a list of input documents.
decide := {"digest": data.pratique_query.digest, "answers": [answer |
	some document in input
	answer := rules with input as document
]}

# The input is a list's targets, and what they share. `object.get` keeps it from being checked as an input document.
screen := {"digest": data.pratique_query.digest, "answers": [answer |
	shared := object.get(input, "shared", null)
	some target in object.get(input, "targets", null)
	answer := {"hide": hide} with input as shared with input.target as target
]}

# A rule's value is wrapped in a list, which is empty if the rule is undefined.
rules := {
	"allow": [value | value := data.pratique.allow],
	"hide": [value |
		value := data.pratique.hide with input.arguments as {} with input.metadata as {} with input.provenance as []
			with input.hazards as []
	],
	"deny": [value | value := data.pratique.deny],
	"confirm": [value | value := data.pratique.confirm],
	"escalate": [value | value := data.pratique.escalate],
	"approvers": [value | value := data.pratique.approvers],
	"redact": [value | value := data.pratique.redact],
	"contained": [containment_in("confirm")],
	"observed": [containment_in("observe")],
}

# Containment's reasons to hold the call, if the setting `containment` has this value.
containment_in(mode) := data.pratique_containment.reasons if {
	data.pratique_query.containment == mode
} else := set()

hide := [value | value := data.pratique.hide]
