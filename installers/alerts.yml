# Prometheus rules for Densa. Sites are scraped as the job "densa", and a coordinator as the job
# "densa-coordinator". docs/monitoring.md has both jobs. Each decides itself what to alert to.
# On its host, `sudo densa status` or `sudo densa-coordinator status` gives cause and remedy.
groups:
  - name: densa
    rules:
      - alert: DensaDown
        expr: up{job="densa"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the token."
          description: Run `systemctl status densa` and `sudo densa doctor`.

      - alert: DensaNotScraped
        expr: absent(up{job=~"densa|densa-coordinator"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No site or coordinator is scraped, so the other rules are silent.
          description: Name the scrape job "densa" or "densa-coordinator".

      - alert: DensaStopped
        expr: densa_alerts{code=~"daemon_fault|database_damaged|disk_full|storing_failed"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot work: {{ $labels.code }}."
          description: &remedy "`sudo densa status` gives the cause and the remedy."

      - alert: DensaFlowStopped
        expr: densa_alerts{code=~"images_stopped|labels_stopped|delivery_failing|outbox_stalled"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Data do not reach or leave {{ $labels.instance }}: {{ $labels.code }}."
          description: *remedy

      - alert: DensaNeedsCare
        expr: densa_alerts{code=~"model|pictures_damaged|disk_filling|port_full|clock|expiring"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} needs care: {{ $labels.code }}."
          description: *remedy

      - alert: DensaImpaired
        expr: densa_alerts{code=~"settings_invalid|model_not_passed|decoder_failed|work_failing"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not run as it should: {{ $labels.code }}."
          description: *remedy

      - alert: DensaBackupOverdue
        expr: densa_alerts{code=~"backup_overdue"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A routine backup of {{ $labels.instance }} is overdue."
          description: *remedy

      - alert: DensaNotTraining
        expr: densa_alerts{code=~"coordinator_unreachable|policy_unaccepted|trainer|training_on_cpu"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} may be missing federated jobs: {{ $labels.code }}."
          description: *remedy

      - alert: DensaDeviceChanged
        expr: >
          densa_device_alert{code=~"inputs_shifted|mix_shifted|not_assessed_risen|agreement_fallen"}
          > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Results may be off for {{ $labels.device }} {{ $labels.software }}: {{ $labels.code }}."
          description: *remedy

      - alert: DensaModelRecalled
        expr: densa_alerts{code=~"model_recalled"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves a model that the coordinator has recalled."
          description: *remedy

      - alert: DensaModelWithdrawn
        expr: densa_model_serving == 0 and max_over_time(densa_model_serving[1d]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} had a serving model, and now has none."
          description: See `sudo densa model list`.

      - alert: DensaQueueFailing
        expr: densa_jobs_failing > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Queued work at {{ $labels.instance }} has been failing for an hour."
          description: See `journalctl -u densa`.

      - alert: DensaUploadsRefused
        expr: increase(densa_requests_refused_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning requests away."
          description: Run `sudo densa bench` to size the host, or raise http.max_queue.

      - alert: DensaJobAwaitsApproval
        expr: densa_jobs_awaiting_approval > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A federated job waits for a decision at {{ $labels.instance }}."
          description: See `sudo densa jobs list`.

  # DensaStopped and DensaNeedsCare also cover a coordinator's disk, database, clock and keys.
  - name: densa-coordinator
    rules:
      - alert: DensaCoordinatorDown
        expr: up{job="densa-coordinator"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The coordinator at {{ $labels.instance }} does not answer, or refuses the token."
          description: Run `systemctl status densa-coordinator` and `sudo densa-coordinator doctor`.

      - alert: DensaFederationNotTraining
        expr: densa_alerts{code=~"no_quorum|job_failed|retraining_failed"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The federation at {{ $labels.instance }} is not training: {{ $labels.code }}."
          description: "`sudo densa-coordinator status` gives the cause and the remedy."

      - alert: DensaSiteNeedsCare
        expr: densa_alerts{code=~"site_offline|site_drift"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Sites of {{ $labels.instance }} need care: {{ $labels.code }}."
          description: "`sudo densa coordinator sites` names them."

      - alert: DensaSiteServesRecalledModel
        expr: densa_alerts{code=~"site_serves_recalled"} > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A site of {{ $labels.instance }} still serves a recalled model."
          description: "`sudo densa coordinator sites` names it. Ask its staff to roll back."

      - alert: DensaCandidateHeld
        expr: densa_alerts{code=~"candidate_held"} > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "A new model at {{ $labels.instance }} was not released."
          description: "`sudo densa coordinator candidates` says why."

      - alert: DensaSiteReportStale
        expr: densa_site_report_stale == 1 and densa_site_online == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.site }} is online, but has stopped sending its fleet report."
          description: Ask whether it has turned off policy.share_fleet_report.

      - alert: DensaCoordinatorDiskFilling
        expr: predict_linear(densa_coordinator_disk_free_bytes[7d], 14 * 86400) < 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within 14 days."
          description: Add disk space.
