description: The provider answers 429 beyond half of its usual capacity.
length: 6m
faults:
  - {kind: throttle, capacity: 50%, from: 30s, until: 3m}
expect:
  protected: [$highest, $with_fallback]
  grace: 30s
  useful: 80%
