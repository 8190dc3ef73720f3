# A policy to start from. It limits nothing until a service's traffic has grown and the service is
# falling behind. Then the agent refuses just enough of what has grown, and known clients go first.
#
# "xdplimit suggest" prints a policy that also has limits per source, fitted to this host's traffic.
capacity: auto
