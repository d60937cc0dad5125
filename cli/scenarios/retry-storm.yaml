description: A third of all calls fail, and one application retries each up to eight times.
length: 6m
usual_load: 40%
traffic:
  - {name: eager, class: $default, load: 0.5, retries: 8, from: 30s, until: 3m}
faults:
  - {kind: error, status: 503, share: 33%, from: 30s, until: 3m}
expect:
  protected: [] # bounded retries mean that some calls are lost
  max_retries: 20%
