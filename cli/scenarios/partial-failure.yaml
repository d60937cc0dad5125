description: One call in twelve fails before its first output, in three ways.
length: 6m
faults:
  - {kind: error, status: 500, share: 2%, from: 30s, until: 3m}
  - {kind: reset, share: 3%, from: 30s, until: 3m}
  - {kind: error_event, share: 3%, from: 30s, until: 3m}
expect:
  protected: $foreground
  useful: 95%
