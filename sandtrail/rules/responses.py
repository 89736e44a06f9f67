"""Which rules can stop an act before it happens, and what a policy has them do."""

from sandtrail.home.settings_file import suggestion
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.rules import RuleSet
from sandtrail.rules.files import default_rules


def check_responses(rules: RuleSet, source: str) -> None:
    ids = [rule.id for rule in (*default_rules(), *rules.rules)]
    responding = [*rules.block, *rules.ask, *rules.pause, *rules.kill]
    for names, known in ((rules.disable, ids), (responding, [*SEVERITIES, *ids])):
        for name in set(names) - set(known):
            raise SandtrailError(f"{source}: no rule is called {name!r}; {suggestion(name, known)}")
