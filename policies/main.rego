# The starter policy. Edit it freely: a running proxy picks up the change. Test it with `opa test policies`.
package pratique

# Nothing proceeds without `allow`. Policy is asked only about descriptors that a person has approved.
allow if permitted

# What a caller may not use is left out of their lists.
hide if not permitted

confirm contains "this cannot be undone" if input.target.effect == "irreversible"

# Only a role in data.yaml permits a caller anything.
permitted if data.lib.roles.permits(data.roles, input)
