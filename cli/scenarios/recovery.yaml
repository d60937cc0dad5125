description: A short outage ends while a backlog of low-priority work is still arriving.
length: 6m
usual_load: 60%
traffic:
  - {name: backlog, class: $lowest, load: 2, from: 1m, until: 2m30s}
faults:
  - {kind: error, status: 503, from: 30s, until: 90s}
expect:
  protected: $with_fallback
  grace: 30s
  useful: 80%
  recovery: 3m
