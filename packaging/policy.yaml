# A policy to start from. It drops nothing until the mode is "enforce": first see with
# "xdplimit status" and "xdplimit top" what it would drop, and fit the rates to your traffic.
mode: observe

# What this host can take. Past it, established and known clients go first.
capacity:
  - {rate: 200k/s}

rules:
  - name: default
    limits:
      - {per: source, rate: 5k/s}
