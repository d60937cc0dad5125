description: A batch job floods the pool, while one call in twenty fails at the provider.
length: 3m
usual_load: 60%
traffic:
  - {name: flood, class: $lowest, load: 3, output_tokens: 300, retries: 0, from: 10s, until: 100s}
faults:
  - {kind: error_event, share: 5%, from: 10s, until: 100s}
expect:
  useful: 85%
