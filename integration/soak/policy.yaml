# The soak adds the callers' keys, the operators, the missing credentials, and every address.
pools:
  main:
    max_active: 6
    credential: {env: POOL_KEY}
    adaptive: {min_active: 3}
    requests_per_minute: 12000
    tokens_per_minute: 5000000
    breaker: &breaker {min_samples: 20, failure_rate: 60%, window: 3s, cooldown: 1s, ramp: 1s}
    slowdown: {first_output: 150ms, min_samples: 5, sustain: 500ms}
  spare: {max_active: 4, credential: {env: POOL_KEY}}
  east: {max_active: 2, breaker: *breaker}
  west: {max_active: 2, breaker: *breaker}
  metered: {max_active: 2, breaker: *breaker}
  bedrock: {max_active: 2, breaker: *breaker, provider: bedrock, credential: {aws: {region: us-east-1}}}
  vertex: {max_active: 2, breaker: *breaker}
  azure: {max_active: 2, breaker: *breaker}
models:
  big: {pool: main, price: {input: 3, output: 15}}
  small: {pool: spare, price: {input: 0.2, output: 0.8}}
  embedder: {pool: spare, price: {input: 0.1}}
  embedder-rough: {pool: spare, price: {input: 0.1}} # the cache drops its call if the answer comes first
  rough: {pool: main, price: {input: 3, output: 15}}
  agent: &agent
    price: {input: 3, cache_read: 0.3, output: 15}
    pools: [east, west, {pool: metered, overflow: true, price: {input: 6, output: 30}}]
  agent-rough: *agent
  claude-sonnet-4-5: &claude {pools: [bedrock, vertex], price: {input: 3, cache_read: 0.3, cache_write: 4, output: 15}}
  claude-rough: *claude
  gemini-3.5-flash: {pool: vertex, price: {input: 0.5, output: 3}}
  gpt-5.6: {pool: azure, price: {input: 2, output: 10}}
classes:
  critical: {deadline: 15s, max_wait: 1s, first_output_timeout: 4s, stall_timeout: 4s, reserve: 10%, retry: {}}
  interactive:
    deadline: 15s
    max_wait: 500ms
    max_output_tokens: 200
    first_output_timeout: 4s
    stall_timeout: 4s
    retry: {budget: 30%}
    reduce: {max_output_tokens: 50}
    fallback: [{from: big, to: small, spill_after: 300ms}]
    cache: {ttl: 3s, max_bytes: 256KiB, workloads: [faq], semantic: {model: embedder-rough}, ignored_headers: [x-test-label]}
  agents:
    priority: 2
    deadline: 15s
    max_wait: 2s
    retry: {budget: 50%}
    fallback:
      - {from: claude-sonnet-4-5, to: gpt-5.6}
      - {from: gpt-5.6, to: gemini-3.5-flash}
      - {from: gemini-3.5-flash, to: claude-sonnet-4-5}
  background:
    priority: 3
    deadline: 15s
    max_wait: 500ms
    min_share: 10%
    batch: {max_wait: 100ms}
    defer: {max_age: 20s}
    budget: {amount: 100000, per: month}
  spot: {priority: 4, deadline: 1s, max_wait: 500ms, preemptible: true, retry: {}}
tenants:
  "*": {classes: [interactive, critical, agents, background, spot], requests_per_minute: 1200}
  paying: {classes: [interactive, critical, agents, background, spot], weight: 3, budget: {amount: 100000, per: month}}
escalations: [{when: {pool: main, queued: 8}, limit: {tenant: "*", max_active: 1}}]
