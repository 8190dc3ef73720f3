# A box that routes or bridges many customers; attach it to the uplink. Each of
# their addresses has buckets of its own, so a flood at one costs the rest nothing.
# Answers to what a customer asked for pass before these rules.
capacity:                       # "auto" cannot see the queues of other machines
  - {rate: 2M/s}                # what the box can forward; measure yours
  - {rate: 9Gbit/s}
rules:
  - name: amplified             # answers that somebody else asked for in a customer's name
    protocol: udp
    source_ports: [17, 19, 389, 1900, 3702, 11211]
    action: drop
  - name: connections
    syn: true
    limits:
      - {per: destination, rate: 10k/s}
  - name: default
    limits:
      - {per: destination, rate: 200k/s}
      - {per: destination, rate: 1Gbit/s}
