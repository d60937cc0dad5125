description: Some streams never start, some stop halfway, and some are cut.
length: 6m
faults:
  - {kind: silence, share: 2%, from: 30s, until: 3m}
  - {kind: stall, share: 2%, from: 30s, until: 3m}
  - {kind: cut, share: 2%, from: 30s, until: 3m}
expect:
  protected: $foreground
  useful: 70% # a stream that has begun cannot be saved; the others must not suffer for it
