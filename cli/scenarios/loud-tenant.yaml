description: One tenant in the default class asks for three times the capacity.
length: 6m
usual_load: 40%
traffic:
  - {name: loud, class: $default, load: 3, from: 30s, until: 3m}
expect:
  protected: $foreground
  useful: 85%
