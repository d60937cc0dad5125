# An example policy for chat, agents and batch jobs: one model on three servers, and a small one to fall back to.
#   ./build.sh run envoy/policy.yaml          serves it
#   weirgate drill envoy/policy.yaml --all    rehearses fourteen incidents with it
version: 1

# Who is calling. Trust a header only if something in front of Envoy sets it.
identity:
  tenant: {header: x-weirgate-tenant}

# A pool is one replica, region or account.
pools:
  main:
    url: http://127.0.0.1:8000 # or a provider's base URL, with https:// and a path
    # credential: {env: MAIN_KEY} # replaces the caller's key with this variable's value
    max_active: 10 # requests in flight, across all of Envoy's workers
    adaptive: {min_active: 5} # finds a lower limit if the provider starts to refuse
    slowdown: {first_output: 2s} # if short prompts take longer, batch jobs pause and chat is trimmed
  second: {url: "http://127.0.0.1:8002", max_active: 10, adaptive: {min_active: 5}, slowdown: {first_output: 2s}}
  third: {url: "http://127.0.0.1:8003", max_active: 10, adaptive: {min_active: 5}, slowdown: {first_output: 2s}}
  spare: {url: "http://127.0.0.1:8001", max_active: 8}

# The models that callers may ask for. A name may end in `*`. Prices are for a million tokens.
models:
  # Each turn of a conversation goes back to the pool that has its prompt cached.
  "*": {pools: [main, second, third], price: {input: 3, cache_read: 0.3, output: 15}}
  small: {pool: spare, price: {input: 0.2, output: 0.8}, context: 32000, supports: [json_schema]}

# When a slot frees, the waiting request with the lowest priority number gets it.
classes:
  critical:
    priority: 0
    deadline: 10m # covers the wait and the whole reply
    max_wait: 10s # in the queue
    reserve: 7% # of the slots: kept free while the class is busy, and lent while it is not
    first_output_timeout: 45s
    stall_timeout: 45s # the longest silence in a stream
    retry: {max_attempts: 3, budget: 20%} # retries, as a share of first tries
  interactive: # chat
    priority: 1
    deadline: 10m
    max_wait: 5s
    reserve: 40%
    first_output_timeout: 45s
    stall_timeout: 45s
    retry: {max_attempts: 3, budget: 10%}
    # These three touch only callers that name the workload, in x-weirgate-workload.
    cache: {ttl: 5m, workloads: [faq]} # a repeated request gets the same reply
    reduce: {max_output_tokens: 512, workloads: [faq]} # while the pool is slow
    fallback: [{from: "*", to: small, workloads: [classify], spill_after: 200ms}] # if slow, failing or full
  agents: # a turn may read 200,000 tokens and think for minutes, and a refusal loses the whole task
    priority: 2
    deadline: 1h
    max_wait: 5m # a new conversation waits here until a cache has room for it
    max_queue: 1000
    min_share: 20% # keeps it moving under any load from above
    first_output_timeout: 5m
    stall_timeout: 5m
    retry: {max_attempts: 3, budget: 20%}
  background: # batch jobs
    priority: 3
    deadline: 1h
    max_wait: 2m
    min_share: 10%
    first_output_timeout: 5m
    stall_timeout: 5m
    retry: {max_attempts: 3, budget: 10%}
default_class: interactive

# For callers that send no x-weirgate-class header. The first match wins. Add your own agents here.
rules:
  - {match: {header: {user-agent: "claude-cli*"}}, class: agents}
  - {match: {header: {user-agent: "codex*"}}, class: agents}
  - {match: {header: {user-agent: "GeminiCLI*"}}, class: agents}
  - {match: {app: nightly-etl}, class: background, workload: enrich}

# A tenant with no `classes` may use the default class and those below it.
tenants:
  oncall: {classes: [critical]}
  # `weirgate serve` keeps what was spent across restarts. In an Envoy of your own, a budget needs a `fleet`.
  etl: {max_active: 8, requests_per_minute: 300, budget: {amount: 50, per: day}}
