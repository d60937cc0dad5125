# One policy for all four incidents. The benchmark sets the pool's `url` and `max_active`, and scales the queues.
version: 1
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 16}}
classes:
  critical: {priority: 0, deadline: 30s, max_wait: 2s, max_queue: 50, reserve: 7%}
  interactive: {priority: 1, deadline: 30s, max_wait: 400ms, max_queue: 200, reserve: 50%}
  background: {priority: 2, deadline: 5m, max_wait: 60s, max_queue: 1000, min_share: 10%}
default_class: interactive
tenants: {oncall: {classes: [critical]}}
