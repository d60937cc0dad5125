description: Four agents arrive for each slot, which is more than the servers' prompt caches hold.
length: 6m
usual_load: 10%
provider: {replica: true, cache_per_slot: 20000, reads_per_slot: 2500}
traffic:
  - {name: surge, class: $agents, load: 4, agents: {turns: 10, pause: 1s}, from: 30s, until: 5m}
expect:
  protected: $foreground
  useful: 85%
