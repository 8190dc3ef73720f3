# A web server that faces its visitors directly.
capacity: auto                  # needs the agent, which finds what the site can serve
rules:
  - name: connections           # before "web", which would take these packets too
    ports: [80, 443]
    syn: true
    limits:
      - {per: source, rate: 50/s, burst: 200}     # a browser opens many at once
      - {per: subnet, rate: 500/s}
      - {per: rule, rate: 20k/s}                  # beyond this, a SYN must prove its address
  - name: web                   # TCP, and UDP for HTTP/3
    ports: [80, 443]
    limits:
      - {per: source, rate: 20k/s}                # room for uploads, and for the ACKs of downloads
  - name: ping
    icmp_types: [echo-request]
    priority: low               # the first to go under overload, and with "shed low"
    limits:
      - {per: source, rate: 5/s}
      - {per: rule, rate: 1000/s}
  # Priority comes before rank: a forged flood of a higher priority would starve
  # known peers here, such as a tunnel's. So lower only what you can do without.
  - name: default
    limits:
      - {per: source, rate: 10k/s}
