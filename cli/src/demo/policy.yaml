# The demo gives each pool the URL of a simulated provider.
version: 1
identity: {tenant: {header: x-weirgate-tenant}}
pools:
  main:
    max_active: 8
    breaker: {min_samples: 5, failure_rate: 50%, window: 1s, cooldown: 2s, probes: 2, ramp: 1s}
  spare: {max_active: 8}
models:
  big: {pool: main}
  small: {pool: spare}
classes:
  critical: {deadline: 30s, max_wait: 3s, max_queue: 50, fallback: [{from: big, to: small}]}
  interactive: {deadline: 30s, max_wait: 1s, max_queue: 50, fallback: [{from: big, to: small}]}
  background: {deadline: 60s, max_wait: 3s, max_queue: 20}
default_class: interactive
tenants:
  oncall: {classes: [critical]}
