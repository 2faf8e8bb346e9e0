# The chart carries a copy of this file, and a test holds the two equal.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: podshaper
  labels:
    app.kubernetes.io/name: podshaper
spec:
  groups:
    # Only the API server sees a call that never arrives, so these need its metrics to be scraped.
    - name: podshaper-calls
      rules:
        # A series is born at its first failure, where increase() alone would see no rise.
        - alert: PodshaperFailingOpen
          expr: |
            sum by (name) (
              increase(apiserver_admission_webhook_fail_open_count{name=~".*podshaper.*", type="admit"}[5m]) > 0
              or
              apiserver_admission_webhook_fail_open_count{name=~".*podshaper.*", type="admit"}
                unless apiserver_admission_webhook_fail_open_count offset 5m
            ) > 0
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: Pods are being created unshaped.
            description: Calls to {{ $labels.name }} fail and are ignored. Run `podshaper doctor`.
        - alert: PodshaperBlockingPods
          expr: |
            sum by (name) (
              increase(apiserver_admission_webhook_rejection_count{name=~".*podshaper.*", type="admit", error_type!="no_error"}[5m]) > 0
              or
              apiserver_admission_webhook_rejection_count{name=~".*podshaper.*", type="admit", error_type!="no_error"}
                unless apiserver_admission_webhook_rejection_count offset 5m
            ) > 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: Pods are being refused because the webhook fails.
            description: Calls to {{ $labels.name }} fail and are not ignored. Run `podshaper doctor`.

    - name: podshaper
      rules:
        - alert: PodshaperDown
          expr: absent(podshaper_ready == 1)
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: No podshaper replica is ready.
            description: None is ready, or none is being scraped. Run `podshaper doctor`.
        - alert: PodshaperPolicyBroken
          expr: max by (namespace) (podshaper_policy_broken) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The latest policy edit is not in force.
            description: The last good policy still applies. `podshaper doctor` gives the line and the cause.
        - alert: PodshaperPoliciesDiffer
          expr: count by (namespace) (count by (namespace, hash) (podshaper_policy_info)) > 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Replicas have different policies in force.
            description: Like pods are shaped differently, or the controller learns by other rules. Look for a failed watch in each replica's log.
        # A 90-day certificate is renewed with 30 days left. Lower this for a lifetime under a month.
        - alert: PodshaperCertificateExpiring
          expr: min by (namespace) (podshaper_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The serving certificate has less than a week left.
            description: It has {{ $value | humanizeDuration }} left, after which every call fails.
        - alert: PodshaperCertificateBroken
          expr: max by (namespace, pod) (podshaper_certificate_broken) == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: The certificate cannot be renewed, loaded or injected.
            description: The log of {{ $labels.pod }} has the cause.
        - alert: PodshaperWatchStale
          expr: max by (namespace, pod, watch) (podshaper_watch_staleness_seconds) > 300
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A replica is working from old cluster state.
            description: The watch on {{ $labels.watch }} in {{ $labels.pod }} is down. Check RBAC and its log.
        - alert: PodshaperInternalErrors
          expr: |
            sum by (namespace) (
              increase(podshaper_warnings_total{reason="internal-error"}[15m]) > 0
              or
              podshaper_warnings_total{reason="internal-error"} unless podshaper_warnings_total offset 15m
            ) > 0
          labels:
            severity: warning
          annotations:
            summary: A bug in podshaper left pods unshaped.
            description: The log line "internal error while shaping a pod" has the stack; please report it.
        - alert: PodshaperSlowReviews
          expr: |
            histogram_quantile(0.99,
              sum by (namespace, le) (rate(podshaper_review_duration_seconds_bucket[5m]))
            ) > 0.1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Reviews are slow.
            description: One in a hundred takes over {{ $value | humanizeDuration }}. Look for CPU throttling.

    # Silent where the controller is not installed.
    - name: podshaper-controller
      rules:
        # Replicas that are gone leave no series, so one that was seen in the last day counts as wanted.
        - alert: PodshaperControllerHasNoLeader
          expr: |
            max by (namespace) (last_over_time(podshaper_controller_leader[1d]))
              unless max by (namespace) (podshaper_controller_leader) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: No controller replica leads.
            description: Held executors stay held, OOM kills are not learned from, and nodes are as last seen. A replica's /readyz or log has the cause.
        - alert: PodshaperDigestRefused
          expr: max by (namespace) (podshaper_digest_broken == 1 or podshaper_controller_digest_broken == 1)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The controller's digest is corrupt, or of another format version.
            description: Nothing is learned until the ConfigMap podshaper-digest is mended or deleted. The log has the cause.
        - alert: PodshaperBatchWritesRefused
          expr: sum by (namespace, action) (increase(podshaper_controller_batch_writes_total{result="failed", action!~"sizes|status|forget"}[5m])) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Pods stay held or shut out of a tier, or gangs lack their PodGroup.
            description: The controller's {{ $labels.action }} writes keep failing. Its log line "a write was refused; retrying" has the cause.
