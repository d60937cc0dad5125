description: The provider answers 503 to everything.
length: 6m
faults:
  - {kind: error, status: 503, from: 30s, until: 3m}
expect:
  protected: $with_fallback # nothing else can be served
  grace: 30s # the breaker needs some failures before it opens
