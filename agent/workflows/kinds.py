"""The names under which a site stores jobs, deliveries, facts and events. They never change."""

ASSESS = "assess"
DELIVER = "deliver"
DELIVER_TO_RIS = "deliver_to_ris"
VALIDATE = "validate"
TUNE = "tune"
SHADOW = "shadow"

REPORT = "report"
SUMMARY = "summary"
MESSAGE = "hl7"

CONNECTION = "connection"
ALONE = "alone"
DEVICE_UID = "device_uid"
FAILED_SYNTAXES = "failed_syntaxes"
LOADED = "loaded_models"
UPCOMING = "upcoming_model"

RESULT_SENT = "result_sent"
