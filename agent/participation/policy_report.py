"""Report what a site stores, for how long, and what it may send, under its current settings.

An acceptance records the policy's settings, so these texts can change without voiding it.
"""

from dataclasses import dataclass

from agent.delivery.patient_names import stores_patient_names
from agent.home.settings.schema import SiteSettings, without_password
from agent.participation.coarse_counts import count_step, smallest_count
from agent.participation.job_approval import policy_acceptance_problem
from agent.participation.job_description import OUTPUT_DESCRIPTIONS, TOTALS_WARNING
from agent.participation.privacy_budget import PrivacyBudget
from agent.participation.stores import ParticipationStores
from birads.plurals import count_of
from enrollment.membership import Membership
from enrollment.users import UserStore
from federation.fleet_report import FLEET_REPORT, POLICY_NOTICE
from federation.policy import ANY, SIGNAL_OUTPUTS, Policy


@dataclass(frozen=True)
class PolicyReport:
    """``stored`` says how long each thing is kept, and ``leaves`` what goes to whom."""

    accepted: bool
    standing: str
    stored: dict[str, str]
    leaves: dict[str, list[str]]
    rules: list[str]
    policy: Policy


def build_policy_report(site: ParticipationStores) -> PolicyReport:
    problem = policy_acceptance_problem(site)
    acceptance = site.approvals.acceptance()
    when = acceptance and f"{acceptance.accepted_at[:10]} by {acceptance.accepted_by}"
    return PolicyReport(
        accepted=not problem,
        standing=problem or f"The policy was accepted on {when}.",
        stored=_retention_periods(site.settings, site.users),
        leaves=_outbound_data(site.settings, site.membership()),
        rules=_describe_rules(
            site.settings.policy, PrivacyBudget.of(site.audit, site.settings.policy)
        ),
        policy=site.settings.policy,
    )


def _retention_periods(settings: SiteSettings, users: UserStore) -> dict[str, str]:
    until_erased = "until the patient is erased"
    with_study = until_erased
    if days := settings.retention.days:
        with_study = f"{count_of(days, 'day')} after a study's last image"
    identity = "not kept"
    if stores_patient_names(settings, users):
        identity = count_of(settings.results.keep_identity_days, "day")
    return {
        "The original DICOM object": "until it is rendered, usually seconds",
        "The rendered image, with its UIDs, accession number, date and device": with_study,
        "A small copy of each image that a job has used, and its features": (
            f"{with_study}, or until she opts out of research"
        ),
        "Keyed hashes of the name and birth date, to tell patients apart": with_study,
        "Labels and results, and the drift monitor's figures for each study": with_study,
        "Name, ID, birth date, sex, referrer and study description": identity,
        "Race and age": with_study if settings.labels.subgroups else "not kept",
        "Report text": "not kept, except for sentences that Densa could not interpret and that "
        "occur in the reports of at least five patients",
        "A keyed hash of the patient's ID, with the split and the jobs that used it": until_erased,
        "Keyed hashes of erased and merged patients, and of the cohorts whose statistics were "
        "sent": "permanently",
        "The pinned public keys of the other sites": "until the site leaves the federation",
        "Models, and the audit log, which names a study by a random reference": "permanently",
    } | _backup_retention(settings)


def _backup_retention(settings: SiteSettings) -> dict[str, str]:
    if (backup := settings.backup).destination is None:
        return {}
    later, hours = count_of(backup.keep, "later backup"), count_of(backup.every_hours, "hour")
    return {f"Encrypted backups in {backup.destination}": f"until {later}, one every {hours}"}


def _outbound_data(settings: SiteSettings, membership: Membership | None) -> dict[str, list[str]]:
    where = membership.address if membership else "once the site is enrolled"
    if proxy := settings.federation.proxy:
        where += f", through {without_password(proxy)}"
    reports = [FLEET_REPORT] if settings.policy.share_fleet_report else []
    notices = (POLICY_NOTICE, "public_key", "capabilities", "leave")
    kinds = (*settings.policy.statistics, *reports, *SIGNAL_OUTPUTS, *notices)
    recipients = {
        f"The coordinator ({where})": [f"{kind}: {OUTPUT_DESCRIPTIONS[kind]}" for kind in kinds]
    }
    for name, address, what in (
        ("PACS", settings.results.pacs, "each result, with the patient's name and ID"),
        ("The RIS", settings.results.ris, "each result, with the patient's name and ID"),
        ("PACS", settings.backfill.pacs, "queries by date, accession number or UID"),
        ("The archive's token endpoint", settings.dicomweb.token_url, "the client's ID and secret"),
    ):
        if address:
            recipients.setdefault(f"{name} ({address})", []).append(what)
    recipients[f"Readers with a token or an account ({settings.http.url})"] = [
        "results and labels; in the console also rendered images, "
        "and patients' names if they are kept"
    ]
    return recipients


def _describe_rules(policy: Policy, budget: PrivacyBudget) -> list[str]:
    def listed(names: tuple[str, ...]) -> str:
        return "any" if ANY in names else ", ".join(names) or "none"

    test_uses = {
        "in a challenge": policy.evaluate_test,
        "when it evaluates finished models": policy.evaluate_models_on_test,
    }
    when = " and ".join(use for use, is_allowed in test_uses.items() if is_allowed)
    memory = f"{policy.memory_mb:,} MB" if policy.memory_mb else "any amount"
    rules = [
        "No image, label, identifier or record of an individual patient goes to the coordinator.",
        f"Nothing is sent that is computed from fewer than {policy.min_cohort} patients.",
        "Two groups of patients whose statistics are sent must be the same, or differ by at least "
        f"{count_of(policy.min_difference, 'patient')}.",
    ]
    rules += budget.sentences()
    if policy.privacy_epsilon is not None:
        rules.append(
            f"At most {count_of(policy.privacy_honest_sites, 'site')} may share the noise. No job "
            "gets the number of patients. The budget does not cover refusals, the times of replies "
            "or the fleet report."
        )
    if policy.share_subgroups:
        rules.append(f"A subgroup of fewer than {policy.min_cell} patients is withheld.")
    if policy.share_fleet_report:
        rules.append(
            f"The fleet report counts patients in steps of {count_step(policy)}, and "
            f"leaves out a count or a device with fewer than {smallest_count(policy)} patients."
        )
    return [
        *rules,
        f"Test patients may be scored for the coordinator {when}."
        if when
        else "Test patients are never scored for the coordinator.",
        f"Jobs are approved {'by a person' if policy.approval == 'manual' else 'automatically'}.",
        f"Architectures: {listed(policy.architectures)}. Strategies: {listed(policy.strategies)}. "
        f"Plug-ins: {listed(policy.plugins)}.",
        f"Training may start in the hours {policy.hours}, and an evaluation at any hour. "
        f"A job has at most {policy.max_rounds:,} rounds and {policy.max_job_hours:g} hours.",
        f"Training may use {policy.cores or 'all'} cores, {memory} of memory and "
        f"{policy.gpu_memory_share:.0%} of the GPU's memory.",
        *_describe_masking(policy),
    ]


def _describe_masking(policy: Policy) -> list[str]:
    masked = ", ".join(each for each in policy.statistics if policy.masks(each)) or "nothing"
    rules = [
        f"In a job with secure aggregation, these leave masked: {masked}. The coordinator learns "
        f"only their total with at least {count_of(policy.min_peers, 'other site')}, and each "
        f"site's number of patients. {TOTALS_WARNING}",
        "Jobs without secure aggregation are declined."
        if policy.require_secure_aggregation
        else "In any other job, the coordinator sees this site's own statistics.",
    ]
    if policy.share_own_scores:
        rules.append("The site's own scores leave unmasked in every job.")
    return rules
