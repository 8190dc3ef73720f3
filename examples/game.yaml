# A game server over UDP, with a block list and automatic bans.
allow: [192.0.2.20]             # the monitoring host
deny:
  - file: lists/blocked.txt
capacity: auto                  # needs the agent, which finds what the server can take
rules:
  - name: amplified             # answers that somebody else asked for in our name
    protocol: udp
    source_ports: [17, 19, 389, 1900, 3702, 11211]
    action: drop
  - name: players
    protocol: udp
    ports: [7777-7787]
    limits:
      - {per: source, rate: 600/s, burst: 1200}   # a few players behind one address
      - {per: source, rate: 4Mbit/s}
    ban: {after: 20k, within: 10s, for: 5m}
  - name: server-browser
    protocol: udp
    ports: [27015]
    priority: low
    limits:
      - {per: source, rate: 120/min, algorithm: sliding-window}
      - {per: rule, rate: 5k/s}
  # Priority comes before rank: a forged flood of a higher priority would starve
  # known peers here, such as a tunnel's. So lower only what you can do without.
  - name: default
    limits:
      - {per: source, rate: 10k/s}
