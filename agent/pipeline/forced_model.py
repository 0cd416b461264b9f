"""Flag a result whose model was promoted by force."""

from birads.cautions import Caution
from birads.result import Result
from inference.registry import ModelRegistry


def flag_forced_model(models: ModelRegistry, result: Result) -> Result:
    """Also add to the notice, which a receiver shows even if it does not know the flag."""
    if result.model is None:
        return result
    is_forced = models.was_forced(result.model.id)
    notice = f"{Caution.FORCED_MODEL.sentence} {result.notice}" if is_forced else result.notice
    return result.model_copy(update={"forced_model": is_forced, "notice": notice})
