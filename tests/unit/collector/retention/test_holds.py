from sandtrail.model.records import ActionRecord
from sandtrail_collector.retention import holds


def test_the_latest_action_for_a_subject_counts_in_whatever_order_they_come():
    steps = [(3, "hold", "again"), (2, "release", "again"), (5, "release", "free"), (4, "hold", "free")]  # fmt: skip
    actions = [
        ActionRecord(time_ns, "u", "operator", verb, ref, "") for time_ns, verb, ref in steps
    ]
    assert [hold.subject for hold in holds.in_force(actions)] == ["again"]
