# The starter policy. Edit it freely: a running proxy picks up the change. Test it with `opa test policies`.
package pratique

# Nothing proceeds without `allow`. Policy is asked only about descriptors that a person has approved.
allow if permitted

# What a caller may not use is left out of their lists.
hide if not permitted

confirm contains "this cannot be undone" if input.target.effect == "irreversible"

# To hold the calls that a prompt injection would make, take the `#` off the next line.
# confirm contains reason if some reason in data.lib.containment.reasons

# Until data.yaml has roles, every caller is permitted everything.
permitted if not has_roles

permitted if data.lib.roles.permits(data.roles, input)

has_roles if not_empty(data.roles)

not_empty(value) if not value in {null, {}, []}
