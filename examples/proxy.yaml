# An origin behind a CDN or load balancer. One proxy speaks for many visitors,
# so proxies have no limit of their own.
capacity: auto                  # needs the agent, which finds what the server can take
rules:
  - name: proxies
    from:
      - file: lists/proxies.txt
    protocol: tcp
    ports: [443]
  - name: around-the-proxies
    ports: [80, 443]
    action: drop
  # Priority comes before rank: a forged flood of a higher priority would starve
  # known peers here, such as a tunnel's. So lower only what you can do without.
  - name: default
    limits:
      - {per: source, rate: 10k/s}
