import os

import msgspec
import pytest

from sandtrail_probes.checkpoint import SavedModel, load_model, save_model
from sandtrail_probes.state.addresses import Address
from sandtrail_probes.state.tasks import CLONE_FILES, Nameless, Socket
from tests.unit.probes.builders import new_call
from tests.unit.probes.state.model import Model

# What the released version encoded for `busy_model`. Its snapshots must go on loading.
RELEASED = bytes.fromhex(
    "86ac6465736372697074696f6e73dc001299a55f4e6f6465c400c0c2c40090c400c2c399a55f4e6f6465c4046c696e"
    "6b00c2c4052f6f6464ffc0c400c2c399a55f4e6f6465c4046f6464ff00c2c40090c400c2c399a55f4e6f6465c40364"
    "657600c2c40090c400c2c399a55f4e6f6465c40470746d7803c2c4087074732f70746d78c0c400c2c399a55f4e6f64"
    "65c40673746465727203c2c40f2f70726f632f73656c662f66642f32c0c400c2c399a55f4e6f6465c4067374646f75"
    "7403c2c40f2f70726f632f73656c662f66642f31c0c400c2c399a55f4e6f6465c405737464696e03c2c40f2f70726f"
    "632f73656c662f66642f30c0c400c2c399a55f4e6f6465c402666403c2c40d2f70726f632f73656c662f6664c0c400"
    "c2c399a55f4e6f6465c40374747903c2c400c0c400c2c399a55f4e6f6465c4077572616e646f6d03c2c400c0c400c2"
    "c399a55f4e6f6465c40672616e646f6d03c2c400c0c400c2c399a55f4e6f6465c40466756c6c03c2c400c0c400c2c3"
    "99a55f4e6f6465c4047a65726f03c2c400c0c400c2c399a55f4e6f6465c4046e756c6c03c2c400c0c400c2c399a55f"
    "4e6f6465c404676f6e6502c3c400c0c400c2c395a75f536f636b6574a3746370c2c292c4093132372e302e302e3150"
    "c0a970726f636573736573918aa26964a973616e64626f782d31a370696402a470706964c0a9706172656e745f6964"
    "c0a3756964cd03e8a3676964c0a3657865c4072f62696e2f7368ac686f7573656b656570696e67c2a769735f69646c"
    "65c2ab7472616365706172656e74c43730302d61626162616261626162616261626162616261626162616261626162"
    "616261622d636463646364636463646364636463642d3031a57461736b739284a374696402a370696402a86c6f6361"
    "74696f6e00a36664730084a374696403a370696402a86c6f636174696f6e01a366647300ae616c74657265645f6d6f"
    "756e747391c2a96c6f636174696f6e7392920200920200a67461626c6573919283030f041005119103"
)


def busy_model():
    model = Model()
    model.mkdir("/odd\udcff")
    model.symlink("/odd\udcff", "/link")
    model.chdir("/link")
    model.open("gone", os.O_CREAT | os.O_CLOEXEC, fd=3)
    model.unlink("gone")
    model.task.fds.put(4, Socket("tcp", False, bound_to=Address("127.0.0.1", 80)), 0)
    model.task.fds.put(5, Nameless(), 0)
    thread = model.task.clone(3, model.task.process, CLONE_FILES)
    return msgspec.msgpack.encode(save_model(model.processes, model.tree, [model.task, thread]))


@pytest.mark.parametrize("encode", [busy_model, lambda: RELEASED], ids=["current", "released"])
def test_a_saved_model_goes_on_in_a_new_call(encode):
    model, saved = Model(), msgspec.msgpack.decode(encode(), type=SavedModel)
    tasks = load_model(saved, model.processes, model.tree, new_call("restore"), str)
    task, thread = tasks[2], tasks[3]
    assert (task.process.id, task.process.exe) == ("sandbox-1", "/bin/sh")
    assert task.process.event("", 0).call == "restore"
    assert task.fds is thread.fds and task.location is not thread.location
    assert task.location.cwd is model.place("/link").node and task.location.cwd.path == "/odd\udcff"
    assert task.fds.open[3].is_deleted and task.fds.closing_on_exec == {3}
    assert task.fds.open[4] == Socket("tcp", False, bound_to=Address("127.0.0.1", 80))
    assert isinstance(task.fds.open[5], Nameless)
    assert model.place("/proc/self/exe").path == "/bin/sh"
