//! Deferred jobs, with a store in memory.

mod accepting;
mod cloud;
mod failures;
mod format;
mod hiccups;
mod running;

/// `store` and `defer` are more keys for those two.
fn policy(store: &str, defer: &str) -> String {
    format!(
        "pools:
  main: {{max_active: 16, credential: {{env: KEY}}, trusted_for: [health, secret], breaker: {{cooldown: 30s, ramp: 10s}}}}
classes:
  interactive: {{max_wait: 400ms, reserve: 50%}}
  background: {{max_wait: 5s, deadline: 2m, defer: {{{defer}}}}}
store: {{s3: {{url: 'http://store', bucket: jobs}}, {store}}}"
    )
}
