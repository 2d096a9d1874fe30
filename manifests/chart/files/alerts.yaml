# Each alert has a section in docs/runbook.md.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: loopguard
spec:
  groups:
    - name: loopguard
      rules:
        - alert: LoopguardFight
          # The second half is for replicas of a release that does not name its loops in metrics.
          expr: (max by (loop, namespace, shape) (loopguard_loop_active{shape=~"fight|self-fight"}) or on (shape) max by (shape) (loopguard_active_loops{shape=~"fight|self-fight"})) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Writers keep undoing each other in a ConfigMap or Secret. Run loopguard status.
            description: "The loop {{ $labels.loop }} is active in the namespace {{ $labels.namespace }}."
        - alert: LoopguardCostlyChurn
          expr: max by (loop, namespace, shape) (loopguard_loop_writes_per_second{shape!~"fight|self-fight"}) > 10 or max by (loop, namespace, shape) (loopguard_loop_bytes_per_second{shape!~"fight|self-fight"}) > 100000
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A writer keeps rewriting objects, at over 10 writes or 100 kB a second.
            description: "To see who, and the usual fix, run loopguard explain {{ $labels.loop }}."
        - alert: LoopguardRefusing
          expr: max by (loop, namespace) (loopguard_loop_refusing) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: loopguard refuses a controller's writes in order to stop a loop.
            description: "To see whose, run loopguard status -n {{ $labels.namespace }}."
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
