# Prometheus alert rules for Weirgate. They assume the built-in class names.
#   promtool test rules alerts.test.yaml
groups:
  - name: weirgate
    rules:
      # A caller's own mistakes and budget are left out: more capacity would not cure them.
      - record: class:weirgate_requests_refused:ratio_rate5m
        expr: |
          sum without (tenant, model, action, reason) (rate(weirgate_requests_total{
            reason!~"none|invalid_request|policy_denied|too_large|duplicate_.*|budget_exhausted|not_cached",
            action!="deferred"
          }[5m]))
          / sum without (tenant, model, action, reason) (rate(weirgate_requests_total[5m]))

      - alert: WeirgateCriticalRefused
        expr: class:weirgate_requests_refused:ratio_rate5m{class="critical"} > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of critical requests are refused or cut."

      - alert: WeirgateInteractiveRefused
        expr: class:weirgate_requests_refused:ratio_rate5m{class="interactive"} > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of interactive requests are refused or cut."

      # 4 is open and 5 is probing. 6, ramping, is recovery.
      - alert: WeirgatePoolDown
        expr: weirgate_pool_stage >= 4 <= 5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of the pool {{ $labels.pool }} is open."

      - alert: WeirgatePoolSlow
        expr: weirgate_pool_stage >= 1 <= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} is slow, and at stage {{ $value }} of 3."

      - alert: WeirgatePoolFailing
        expr: |
          sum without (outcome) (rate(weirgate_attempts_total{outcome=~"failure|quota_spent|key_rejected"}[5m]))
          / sum without (outcome) (rate(weirgate_attempts_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts at the pool {{ $labels.pool }} fail."

      - alert: WeirgateLastingScarcity
        expr: weirgate_scarce == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has been scarce for an hour."

      - alert: WeirgateBudgetSpent
        expr: sum without (class, model, action, reason) (rate(weirgate_requests_total{reason="budget_exhausted"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The tenant {{ $labels.tenant }} is refused, since its budget or its class's is spent."

      - alert: WeirgatePolicyRejected
        expr: weirgate_policy_rejected > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The policy's file is rejected, so the old policy and its keys still hold. `weirgate status` says why."

      - alert: WeirgateLastingOverride
        expr: weirgate_overrides > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "A {{ $labels.kind }} override has stood for four hours. Lift it, or change the policy."

      - alert: WeirgateMetricsMissing
        expr: absent(weirgate_pool_stage{pool!=""})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No gate has metrics with labels. Check the scrape, and Envoy's stats_tags."
