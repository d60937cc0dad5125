description: A batch job in the lowest class asks for three times the capacity.
length: 6m
usual_load: 50%
traffic:
  - {name: flood, class: $lowest, load: 3, output_tokens: 400, retries: 0, from: 30s, until: 3m}
expect:
  protected: $foreground
  useful: 85%
