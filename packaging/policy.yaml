# A policy to start from, which is safe on any host: it limits nothing while the host copes. When the
# kernel shows that a service cannot, the agent holds that service's traffic to what it really serves,
# and known clients go first.
#
# "xdplimit suggest" prints a policy that also has limits per source, fitted to this host's traffic.
capacity: auto
