# Rules see this file as `data`.
#
# While there are no roles, every caller may use everything that is approved. Once there is one, a caller needs a role
# that lists one of their groups, the upstream and the effect. "*" stands for any.
roles:
#  engineer:
#    groups: [engineering]
#    upstreams: ["*"]
#    effects: [read, write, irreversible]
#  contractor:
#    groups: [contractors]
#    upstreams: [git]
#    effects: [read]
