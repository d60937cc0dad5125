description: The model's first pool answers 503, while agents with tools and signed thinking are at work.
length: 6m
usual_load: 10%
traffic:
  - {name: at-work, class: $agents, load: 0.3, agents: {turns: 10, signed_thinking: true}}
faults:
  - {kind: error, status: 503, from: 30s, until: 4m}
expect:
  protected: $with_fallback # nothing else can be served
  grace: 30s # the breaker needs some failures before it opens
