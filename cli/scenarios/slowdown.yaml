description: The provider takes 8 seconds to start each answer, and reports no error.
length: 6m
usual_load: 50%
faults:
  - {kind: slow, first_output: 8s, from: 20s, until: 2m40s}
expect:
  protected: $with_fallback # nothing else can be on time
  grace: 90s # a slowdown must last before it is believed
  recovery: 3m20s # each stage is undone slowly, and then the paused work drains
