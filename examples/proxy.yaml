# An origin behind a CDN or load balancer. One proxy speaks for many visitors,
# so proxies share a budget and have no limit of their own.
capacity:
  - {rate: 200k/s}
rules:
  - name: proxies
    from:
      - file: lists/proxies.txt
    protocol: tcp
    ports: [443]
    priority: high
    limits:
      - {per: rule, rate: 180k/s}
  - name: around-the-proxies
    ports: [80, 443]
    action: drop
  - name: default
    priority: low
    limits:
      - {per: source, rate: 1000/s}
