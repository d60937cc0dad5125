# An example policy: a self-hosted model server, and a smaller model to fall back to.
#   ./build.sh run envoy/policy.yaml          serves it
#   weirgate drill envoy/policy.yaml --all    rehearses fourteen incidents with it
version: 1
spend: memory # a restart forgets what was spent; without this line, `weirgate serve` or a `fleet` keeps it

# Who is calling. Trust a header only if something in front of Envoy sets it.
identity:
  tenant: {header: x-weirgate-tenant}

# A pool is capacity: one account, region or server group.
pools:
  main:
    url: http://127.0.0.1:8000 # or a provider's base URL, with https:// and a path
    # credential: {env: MAIN_KEY} # replaces the caller's key with this variable's value
    max_active: 16 # requests in flight, across all of Envoy's workers
    adaptive: {min_active: 8} # finds a lower limit if the provider starts to refuse
    requests_per_minute: 1200
    slowdown: {first_output: 2s, min_samples: 20, sustain: 10s} # contain, then reduce, then reroute
  spare:
    url: http://127.0.0.1:8001
    max_active: 8

# The model names that callers may ask for. A name may end in `*`. Prices are for a million tokens.
models:
  "*": {pool: main, price: {input: 3, output: 15}}
  small: {pool: spare, price: {input: 0.2, output: 0.8}, context: 32000, supports: [json_schema]}

# When a slot frees, the waiting request with the lowest priority number gets it.
classes:
  critical:
    priority: 0
    deadline: 60s # covers the wait and the whole reply
    max_wait: 5s
    max_queue: 50
    reserve: 7% # kept free while the class is busy, and lent while it is not
    first_output_timeout: 20s
    stall_timeout: 15s # the longest silence in a stream
    retry: {max_attempts: 3, budget: 20%} # retries, as a share of first tries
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
    reduce: {duplicates: true, max_output_tokens: 512} # while main is slow
    cache: {ttl: 5m, workloads: [faq]} # a repeated request gets the same reply
    # While main is slow or failing, or would keep the request waiting.
    fallback: [{from: "*", to: small, workloads: [classify], spill_after: 200ms}]
  background:
    priority: 2
    deadline: 10m
    max_wait: 60s
    max_queue: 1000
    min_share: 10% # keeps it moving under any load from above
    first_output_timeout: 60s
    stall_timeout: 30s
    retry: {max_attempts: 3, budget: 10%}
default_class: interactive

# For callers that send no x-weirgate-class header. The first match wins.
rules:
  - {match: {app: nightly-etl}, class: background, workload: enrich}

# A tenant with no `classes` may use the default class and those below it.
tenants:
  oncall: {classes: [critical]}
  etl: {max_active: 8, requests_per_minute: 300, budget: {amount: 50, per: day}}
