# Each alert fires for its cause, and stays quiet for a near miss and before its time.
rule_files: [alerts.yaml]

tests:
  - name: refusals
    interval: 1m
    input_series:
      - {series: 'weirgate_requests_total{instance="a", class="critical", action="served", reason="none"}', values: 0+98x20}
      - {series: 'weirgate_requests_total{instance="a", class="critical", action="refused", reason="queue_timeout"}', values: 0+2x20}
      - {series: 'weirgate_requests_total{instance="a", class="interactive", action="served", reason="none"}', values: 0+90x20}
      - {series: 'weirgate_requests_total{instance="a", class="interactive", action="refused", reason="queue_full"}', values: 0+10x20}
      - {series: 'weirgate_requests_total{instance="b", class="critical", action="refused", reason="invalid_request"}', values: 0+50x20}
      - {series: 'weirgate_requests_total{instance="b", class="interactive", action="served", reason="none"}', values: 0+96x20}
      - {series: 'weirgate_requests_total{instance="b", class="interactive", action="refused", reason="queue_full"}', values: 0+4x20}
      - {series: 'weirgate_requests_total{instance="b", class="background", action="refused", reason="paused"}', values: 0+50x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: WeirgateCriticalRefused}
      - eval_time: 5m
        alertname: WeirgateCriticalRefused
        exp_alerts:
          - exp_labels: {instance: a, class: critical, severity: critical}
            exp_annotations: {summary: 2% of critical requests are refused or cut.}
      - {eval_time: 9m, alertname: WeirgateInteractiveRefused}
      - eval_time: 15m
        alertname: WeirgateInteractiveRefused
        exp_alerts:
          - exp_labels: {instance: a, class: interactive, severity: warning}
            exp_annotations: {summary: 10% of interactive requests are refused or cut.}

  - name: stages
    interval: 1m
    input_series:
      - {series: 'weirgate_pool_stage{pool="down"}', values: 4 5 4 5 4 6 0x10}
      - {series: 'weirgate_pool_stage{pool="ramping"}', values: 6+0x15}
      - {series: 'weirgate_pool_stage{pool="slow"}', values: 1 1 3 3 2+0x11}
      - {series: 'weirgate_pool_stage{pool="well"}', values: 0+0x15}
    alert_rule_test:
      - {eval_time: 1m, alertname: WeirgatePoolDown}
      - eval_time: 3m
        alertname: WeirgatePoolDown
        exp_alerts:
          - exp_labels: {pool: down, severity: critical}
            exp_annotations: {summary: The breaker of the pool down is open.}
      - {eval_time: 5m, alertname: WeirgatePoolDown}
      - {eval_time: 9m, alertname: WeirgatePoolSlow}
      - eval_time: 11m
        alertname: WeirgatePoolSlow
        exp_alerts:
          - exp_labels: {pool: slow, severity: warning}
            exp_annotations: {summary: "The pool slow is slow, and at stage 2 of 3."}
      - {eval_time: 15m, alertname: WeirgateMetricsMissing}

  - name: failures
    interval: 1m
    input_series:
      - {series: 'weirgate_attempts_total{pool="main", outcome="success"}', values: 0+80x20}
      - {series: 'weirgate_attempts_total{pool="main", outcome="failure"}', values: 0+20x20}
      - {series: 'weirgate_attempts_total{pool="spare", outcome="failure"}', values: 0+5x20}
      - {series: 'weirgate_attempts_total{pool="spare", outcome="client_error"}', values: 0+95x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WeirgatePoolFailing}
      - eval_time: 15m
        alertname: WeirgatePoolFailing
        exp_alerts:
          - exp_labels: {pool: main, severity: warning}
            exp_annotations: {summary: 20% of attempts at the pool main fail.}

  - name: budgets
    interval: 1m
    input_series:
      - {series: 'weirgate_requests_total{tenant="etl", reason="budget_exhausted"}', values: 0+3x20}
      - {series: 'weirgate_requests_total{tenant="once", reason="budget_exhausted"}', values: 0 1+0x19}
      - {series: 'weirgate_requests_total{tenant="loud", reason="rate_limited"}', values: 0+3x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WeirgateBudgetSpent}
      - eval_time: 15m
        alertname: WeirgateBudgetSpent
        exp_alerts:
          - exp_labels: {tenant: etl, severity: warning}
            exp_annotations: {summary: "The tenant etl is refused, since its budget or its class's is spent."}

  - name: what lasts
    interval: 1m
    input_series:
      - {series: 'weirgate_scarce{pool="main"}', values: 1+0x70}
      - {series: 'weirgate_scarce{pool="spare"}', values: 1+0x30 0 1+0x38}
      - {series: 'weirgate_overrides{kind="pause"}', values: 1+0x250}
      - {series: 'weirgate_overrides{kind="limit"}', values: 0+0x250}
    alert_rule_test:
      - {eval_time: 59m, alertname: WeirgateLastingScarcity}
      - eval_time: 65m
        alertname: WeirgateLastingScarcity
        exp_alerts:
          - exp_labels: {pool: main, severity: warning}
            exp_annotations: {summary: The pool main has been scarce for an hour.}
      - {eval_time: 239m, alertname: WeirgateLastingOverride}
      - eval_time: 245m
        alertname: WeirgateLastingOverride
        exp_alerts:
          - exp_labels: {kind: pause, severity: info}
            exp_annotations: {summary: "A pause override has stood for four hours. Lift it, or change the policy."}

  - name: a rejected file
    interval: 1m
    input_series:
      - {series: weirgate_policy_rejected, values: 0 0 1+0x5}
    alert_rule_test:
      - {eval_time: 3m, alertname: WeirgatePolicyRejected}
      - eval_time: 5m
        alertname: WeirgatePolicyRejected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The policy's file is rejected, so the old policy and its keys still hold. `weirgate status` says why."

  - name: metrics without labels
    interval: 1m
    input_series:
      - {series: weirgate_pool___main___pool_stage, values: 0+0x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: WeirgateMetricsMissing}
      - eval_time: 11m
        alertname: WeirgateMetricsMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No gate has metrics with labels. Check the scrape, and Envoy's stats_tags."}
