"""Compare jobs from their saved evaluations, and the sites' paired distances."""

from collections.abc import Callable, Mapping

import numpy as np

from agent.home.centre import Centre
from birads.errors import InputError, LimitError
from coordinator.comparison import Comparison
from coordinator.evaluation import Evaluation
from coordinator.inquiries import Question
from coordinator.jobs import Listed
from federation.protocol import MAX_COMPARED


def compare_jobs(
    centre: Centre, named: Mapping[str, Listed], note: Callable[[str], None]
) -> Comparison:
    if len(named) > MAX_COMPARED:
        raise LimitError(f"Those are more than {MAX_COMPARED} jobs.", "Compare fewer.")
    evaluations = {}
    for name, listed in named.items():
        path = centre.job_folder(listed.id).evaluation
        if path.exists() and (evaluation := Evaluation.load(path)).scope.sites:
            evaluations[name] = evaluation
        elif listed.challenge and len(named) > 1:
            note(f"No site has scored {name}, so it has no rank.")
        else:
            raise InputError(
                f"Job {listed.id} has no evaluation.",
                "Name jobs that are done, and that a site had enough validation patients for.",
            )
    comparison = Comparison(evaluations)
    if len(evaluations) < 2:
        return comparison
    if not centre.is_running():
        note("The coordinator is not running, so the sites cannot be asked for paired tests.")
        return comparison
    scored = [named[name] for name in evaluations]
    answer = centre.inquiries.ask(
        Question(
            job=scored[0].job,
            split=evaluations[comparison.names[0]].scope.split,
            others=tuple(each.tests or each.id for each in scored),
        )
    )
    for site, cause in sorted(answer.faults.items()):
        note(f"No paired distances from {site}: {cause}.")
    if answer.patients:
        comparison.test(np.array(answer.counts))
    return comparison
