# Each alert has a section in docs/runbook.md.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: loopguard
spec:
  groups:
    - name: loopguard
      rules:
        # Each of the first three fires once for a loop, however many namespaces that is in.
        - alert: LoopguardFight
          expr: max by (loop, shape, writers, resource, namespaces, object, field) (loopguard_loop_description{shape=~"fight|self-fight"})
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Writes keep being undone, by {{ $labels.writers }} in {{ $labels.resource }} {{ or $labels.object $labels.namespaces }}."
            description: "To see the field and end the fight, run loopguard explain {{ $labels.loop }}."
        - alert: LoopguardCostlyChurn
          expr: max by (loop, shape, writers, resource, namespaces, object, field) (loopguard_loop_description{shape!~"fight|self-fight"}) and on (loop) (loopguard_loop_writes_per_second > 10 or loopguard_loop_bytes_per_second > 100000)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Over 10 writes or 100 kB a second come from {{ $labels.writers }} in {{ $labels.resource }} {{ or $labels.object $labels.namespaces }}."
            description: "To see the usual fix, run loopguard explain {{ $labels.loop }}."
        - alert: LoopguardRefusing
          expr: max by (loop, shape, writers, resource, namespaces, object, field) (loopguard_loop_description) and on (loop) loopguard_loop_refusing > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "loopguard rejects some writes by {{ $labels.writers }} in {{ $labels.resource }} {{ or $labels.object $labels.namespaces }}."
            description: "To see whose, run loopguard explain {{ $labels.loop }}."
        - alert: LoopguardDown
          expr: absent(loopguard_build_info)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No loopguard replica is being scraped.
        - alert: LoopguardNoReviews
          expr: sum(rate(loopguard_reviews_total[30m])) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: loopguard runs, but no review has reached it for an hour. Run loopguard doctor.
        - alert: LoopguardFailingOpen
          expr: sum(rate(apiserver_admission_webhook_fail_open_count{name=~".+[.]loopguard[.]dev"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The API server's calls to loopguard fail, so writes pass unguarded and may wait.
        - alert: LoopguardNoDecider
          expr: max by (reason) (loopguard_no_decider) > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: A replica has no leader, so it stops no loop. Run loopguard doctor.
            description: "The reason is {{ $labels.reason }}."
        - alert: LoopguardReviewsNotJudged
          expr: sum by (outcome) (rate(loopguard_reviews_total{outcome=~"fault|shed|timeout|too-large|invalid|no-decider"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: loopguard lets reviews pass without judging them.
        - alert: LoopguardNotReporting
          expr: min(loopguard_reporting_up) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The leader cannot read or write WriteLoops, so allow, keep and pause may not reach it.
        - alert: LoopguardReportsDropped
          expr: sum(increase(loopguard_dropped_reports_total[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: Some loops got no WriteLoop or no Event, so loopguard status may miss them.
        - alert: LoopguardReloadFailed
          expr: sum by (file) (increase(loopguard_reloads_total{result="error"}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: A changed file was rejected. The last good one is in force until the pod restarts.
        - alert: LoopguardPoliciesDiffer
          expr: count(count by (digest) (loopguard_policy_info)) > 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The replicas go by different policies, so verdicts will change when the leader does.
        - alert: LoopguardLabelsUnknown
          expr: min(loopguard_namespace_labels_up) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The policy uses namespaceLabels and the leader cannot read namespaces, so it only audits.
        - alert: LoopguardCertificateExpiring
          expr: min(loopguard_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The serving certificate expires within 14 days.
        - alert: LoopguardTableFull
          expr: sum(rate(loopguard_early_evictions_total[15m])) > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: Objects are forgotten inside their window, so slow loops may be missed.
        - alert: LoopguardPaused
          expr: max(loopguard_paused) == 1
          for: 4h
          labels: {severity: info}
          annotations:
            summary: loopguard has been paused for four hours.
        - alert: LoopguardListStorm
          expr: sum by (resource) (rate(apiserver_request_total{verb="LIST",scope="cluster",resource=~"configmaps|secrets"}[5m]) or rate(apiserver_watch_list_duration_seconds_count{scope="cluster",resource=~"configmaps|secrets"}[5m])) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Something keeps listing all Secrets or ConfigMaps. Run loopguard watch, or scan the audit log.
