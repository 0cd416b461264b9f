"""The audit events that record who has been given a result. The names are stored."""

RESULT_SENT = "result_sent"
RESULT_READ = "result_read"
RESULTS_EXPORTED = "results_exported"
AGREEMENT_REPORTED = "agreement_reported"
