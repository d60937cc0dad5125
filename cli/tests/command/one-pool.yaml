# The main model has one pool, so that a fault there cannot be hidden by another.
version: 1
spend: memory
identity:
  tenant: {header: x-weirgate-tenant}
pools:
  main:
    url: http://127.0.0.1:8000
    max_active: 16
    adaptive: {min_active: 8}
    requests_per_minute: 1200
    slowdown: {first_output: 2s, min_samples: 20, sustain: 10s}
  spare:
    url: http://127.0.0.1:8001
    max_active: 8
models:
  "*": {pool: main, price: {input: 3, output: 15}}
  small: {pool: spare, price: {input: 0.2, output: 0.8}, context: 32000, supports: [json_schema]}
classes:
  critical:
    priority: 0
    deadline: 60s
    max_wait: 5s
    max_queue: 50
    reserve: 7%
    first_output_timeout: 20s
    stall_timeout: 15s
    retry: {max_attempts: 3, budget: 20%}
  interactive:
    priority: 1
    deadline: 30s
    max_wait: 400ms
    max_queue: 200
    reserve: 50%
    max_output_tokens: 4096
    first_output_timeout: 15s
    stall_timeout: 15s
    retry: {max_attempts: 3, budget: 10%}
    reduce: {duplicates: true, max_output_tokens: 512}
    cache: {ttl: 5m, workloads: [faq]}
    fallback: [{from: "*", to: small, workloads: [classify], spill_after: 200ms}]
  background:
    priority: 2
    deadline: 10m
    max_wait: 60s
    max_queue: 1000
    min_share: 10%
    first_output_timeout: 60s
    stall_timeout: 30s
    retry: {max_attempts: 3, budget: 10%}
default_class: interactive
rules:
  - {match: {app: nightly-etl}, class: background, workload: enrich}
tenants:
  oncall: {classes: [critical]}
  etl: {max_active: 8, requests_per_minute: 300, budget: {amount: 50, per: day}}
