"""What a new site's file says, where the default must keep its meaning for existing files."""

from typing import Any

from inference.validation_report import NEW_HOME_SENSITIVITY

NEW_SITE_SETTINGS: dict[str, Any] = {
    "screening.synthetic_2d": True,
    "validation.min_sensitivity": NEW_HOME_SENSITIVITY,
    "policy.evaluate_models_on_test": True,
}
