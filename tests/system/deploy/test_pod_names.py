"""Names from bundles, and streams that real runsc does not send on demand."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.options.checks import NAME
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.messages import HEADER, TYPE_NUMBERS
from sandtrail_probes.seccheck.pod_decoder import MAX_CONTAINERS, PodDecoder
from sandtrail_runner.attach.pod_names import PodNames, record_name
from tests.system.deploy.pods import CRI
from tests.unit.probes.builders import CLASSES


def annotate(folder, pod, container=None):
    annotations = {"sandbox-id": pod, "sandbox-namespace": "team", "sandbox-name": f"pod-{pod}"}
    annotations["container-type"] = "container" if container else "sandbox"
    annotations |= {"container-name": container} if container else {}
    folder.mkdir(parents=True, exist_ok=True)
    spec = {"annotations": {CRI + key: value for key, value in annotations.items()}}
    (folder / "config.json").write_text(json.dumps(spec))


def test_long_names_fit_and_stay_apart():
    names = {record_name("n" * 63, "p" * 250 + end, "agent") for end in ("-0", "-1")}
    assert len(names) == 2
    assert all(NAME.fullmatch(name) and ".agent-" in name for name in names)


def test_an_id_leads_only_to_a_bundle_of_its_own_pod(tmp_path):
    bundles = tmp_path / "bundles"
    annotate(bundles / "a", "a")
    annotate(bundles / "own", "a", "agent")
    annotate(bundles / "neighbours", "b", "wrong")
    for outside in (tmp_path, tmp_path / "outside", bundles, bundles / "a/rootfs"):
        annotate(outside, "a", "wrong")
    (bundles / "link").symlink_to("../outside")
    for name in ("linked", "fifo", "broken"):
        (bundles / name).mkdir()
    (bundles / "linked/config.json").symlink_to("../../outside/config.json")
    os.mkfifo(bundles / "fifo/config.json")
    (bundles / "broken/config.json").write_text('{"annotations": [')

    names = PodNames(str(bundles))
    assert [names.identify(key).name for key in ("a", "own")] == [
        "team.pod-a.POD",
        "team.pod-a.agent",
    ]
    paths = [
        "..",
        ".",
        "",
        "../outside",
        f"{tmp_path}/outside",
        "a/rootfs",
        "own\0",
        "\udcff" * 999,
    ]
    for key in [*paths, "neighbours", "link", "linked", "fifo", "broken", "absent"]:
        name, labels, note = names.identify(key)
        assert NAME.fullmatch(name) and name.startswith("team.pod-a."), key
        assert "k8s.container.name" not in labels and "does not name it" in note, key


def packet(kind, container, tid, drops=0, **fields):
    context = {"tid": tid, "pid": tid, "container": container.encode()}
    body = CLASSES[kind](context=context, **fields).SerializeToString()
    return HEADER.pack(HEADER.size, TYPE_NUMBERS[kind], drops) + body


def start(container, tid, drops=0):
    return packet("Start", container, tid, drops, id=container.encode(), argv=[b"/bin/sh"])


def gaps_after(*packets):
    """By container, without the two that every record opens with."""
    tables = {}

    def begin(container):
        tables[container] = ProcessTable(container)
        return ForeignDecoder(tables[container])

    PodDecoder(begin).decode(packets)
    return {
        container: [(event.reason, event.lost) for event in table.events[2:] if event.kind == "gap"]
        for container, table in tables.items()
    }


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (packet("Close", "pause", 1, drops=1), "gVisor dropped messages"),
        (b"\x08", "gVisor sent a message that cannot be decoded"),
    ],
    ids=["dropped", "undecodable"],
)
def test_a_loss_is_a_gap_for_each_container_that_was_running(loss, reason):
    before = [start("pause", 1), start("ended", 2), packet("ProcessExit", "ended", 2)]
    assert gaps_after(*before, start("idle", 3), loss, start("later", 4, "dropped" in reason)) == {
        "pause": [(reason, 1)],
        "ended": [],
        "idle": [(reason, None)],
        "later": [],
    }


def test_containers_that_cannot_be_told_apart_are_a_gap():
    older_settings = [packet("Start", "", tid, id=b"%d" % tid) for tid in (1, 2)]
    ((reason, _),) = gaps_after(*older_settings)["1"]
    assert "listen --config" in reason
    crowd = gaps_after(*(start(f"c{tid}", tid) for tid in range(1, MAX_CONTAINERS + 9)))
    assert len(crowd) == MAX_CONTAINERS and all(len(gaps) == 1 for gaps in crowd.values())


_MESSAGES = st.builds(
    packet, st.sampled_from(sorted(TYPE_NUMBERS)), st.sampled_from("ab"), st.integers(0, 3)
)


@given(st.lists(_MESSAGES | st.binary(max_size=20)))
def test_no_order_of_messages_breaks_the_decoder(packets):
    assert "a" in gaps_after(start("a", 1), *packets)
