description: A caller with a budget tries to spend three times what is left of it.
length: 6m
usual_load: 50%
traffic:
  # With no class or tenant, it is one that has a budget.
  - {name: spender, load: 0.4, max_tokens: 1000, overspends: 3, from: 30s, until: 4m}
expect:
  protected: $foreground
