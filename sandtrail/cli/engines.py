"""Finds a running container by asking Docker, Podman and containerd through their own clients.

The clients know the user's contexts, sockets and certificates, so this runs with the user's
environment and not in the recorder.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any, Final, TypeVar

import msgspec

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import printable, shorten, storable
from sandtrail.protocol.control import Container

T = TypeVar("T")
_CLIENTS: Final = {"docker": "docker", "podman": "podman", "containerd": "ctr", "cri-o": None}
_WORD: Final = r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,511}"
_REFERENCE: Final = re.compile(rf"(?:({'|'.join(_CLIENTS)})://)?(?:({_WORD})?/)?({_WORD})")
_SECONDS: Final = 20
_SERVICE: Final = "com.docker.compose.service"
_NERDCTL_NAME: Final = "nerdctl/name"
_POD: Final = tuple(f"io.kubernetes.{k}" for k in ("pod.namespace", "pod.name", "container.name"))


class _Config(msgspec.Struct, rename="pascal"):
    image: str = ""
    labels: dict[str, str] | None = None


class _Inspected(msgspec.Struct, rename="pascal"):
    id: str
    name: str
    config: _Config
    host_config: dict[str, Any] = {}
    podmans_runtime: str = msgspec.field(name="OCIRuntime", default="")


class _Linux(msgspec.Struct, rename="camel"):
    cgroups_path: str = ""


class _Spec(msgspec.Struct):
    linux: _Linux = msgspec.field(default_factory=_Linux)


class _Info(msgspec.Struct, rename="pascal"):
    image: str = ""
    labels: dict[str, str] | None = None
    runtime: dict[str, Any] = {}
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _NoAnswerError(Exception):
    pass


def find_container(reference: str) -> Container:
    """If no engine knows it, the result has only an id, which may still name a cgroup."""
    if not (parsed := _REFERENCE.fullmatch(reference.strip())):
        raise SandtrailError(
            f"{shorten(reference, 80)!r} names no container; give [ENGINE://][NAMESPACE/]NAME, "
            f"where ENGINE is one of {', '.join(_CLIENTS)}"
        )
    chosen, namespace, wanted = parsed.groups()
    if namespace and chosen not in (None, "containerd"):
        raise SandtrailError(f"only containerd has namespaces; give {chosen}://{wanted}")
    chosen = "containerd" if namespace else chosen
    running, failures = dict[tuple[str, str], Container](), list[str]()
    for engine, client in _CLIENTS.items():
        if not client or chosen not in (None, engine) or not (chosen or shutil.which(client)):
            continue
        try:
            listed = _of_containerd(namespace, wanted) if client == "ctr" else _of_docker(client)
            for container in listed:
                # Docker's are in containerd too, and `docker` may be Podman.
                is_unique = re.fullmatch("[0-9a-f]{64}", container.id)
                running.setdefault(("" if is_unique else container.place, container.id), container)
        except _NoAnswerError as error:
            failures.append(f"{client}: {printable(shorten(storable(str(error)), 300))}")
    found = _best_matches(list(running.values()), wanted)
    if len(found) > 1:
        choices = ", ".join(sorted(each.place + _unique_name(each) for each in found)[:10])
        raise SandtrailError(f"{len(found)} containers go by {wanted!r}; give one of {choices}")
    if not found and chosen and _CLIENTS[chosen]:
        why = f" ({failures[0]})" if failures else ""
        raise SandtrailError(f"{chosen} has no running container {reference.strip()!r}{why}")
    return found[0] if found else Container(wanted, failures=failures)


def _best_matches(running: list[Container], wanted: str) -> list[Container]:
    """A name comes before the start of an id, since `cafe` may be either."""
    start = wanted.lower() if re.fullmatch("[0-9a-fA-F]{4,64}", wanted) else None
    return (
        [each for each in running if wanted in (each.id, each.name)]
        or [each for each in running if each.labels.get(_SERVICE) == wanted]
        or [each for each in running if start and len(each.id) == 64 and each.id.startswith(start)]
    )


def _unique_name(container: Container) -> str:
    is_an_alias = container.place.startswith("containerd")  # and so need not be unique
    return container.id if is_an_alias else container.name


def _of_docker(client: str) -> Iterator[Container]:
    """Podman answers the same commands in the same form."""
    if ids := _ask(client, "ps", "--quiet", "--no-trunc").split():
        for each in _decoded(_ask(client, "container", "inspect", *ids), list[_Inspected]):
            yield Container(
                each.id,
                f"{client}://",
                each.name.lstrip("/"),
                each.config.image,
                each.config.labels or {},
                each.podmans_runtime or str(each.host_config.get("Runtime") or ""),
            )


def _of_containerd(namespace: str | None, wanted: str) -> Iterator[Container]:
    ctr = ("ctr", "--connect-timeout=3s")
    namespace = namespace or os.environ.get("CONTAINERD_NAMESPACE")
    # Any of these may hold. They spare a call for each of a node's other containers.
    by_label = {_NERDCTL_NAME: wanted, _SERVICE: wanted, _POD[2]: wanted.rpartition(".")[2]}
    filters = [f'id=="{wanted}"', f'id~="^{wanted.lower().replace("+", ".")}"']
    filters += (f'labels."{key}"=="{value}"' for key, value in by_label.items() if value)
    for name in [namespace] if namespace else _ask(*ctr, "namespaces", "list", "--quiet").split():
        there = (*ctr, f"--namespace={name}")
        if not (ids := _ask(*there, "containers", "list", "--quiet", *filters).split()):
            continue
        tasks = map(str.split, _ask(*there, "tasks", "list").splitlines()[1:])
        for id in {task[0] for task in tasks if task and task[-1] != "STOPPED"} & set(ids):
            info = _decoded(_ask(*there, "containers", "info", id), _Info)
            labels = info.labels or {}
            pod = [labels[key] for key in _POD if key in labels]
            yield Container(
                id,
                f"containerd://{name}/",
                ".".join(pod) if len(pod) == len(_POD) else labels.get(_NERDCTL_NAME, id),
                info.image,
                labels,
                str(info.runtime.get("Name") or ""),
                info.spec.linux.cgroups_path,
            )


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise _NoAnswerError(f"no answer in {_SECONDS} seconds") from None
    except OSError as error:
        raise _NoAnswerError(describe(error)) from error
    answer = done.stdout.decode(errors="replace")
    # `inspect` fails if one container has gone meanwhile, and still describes the others.
    if done.returncode and not answer.startswith("["):
        said = done.stderr.decode(errors="replace").strip().splitlines()
        raise _NoAnswerError(said[-1] if said else f"exit status {done.returncode}")
    return answer


def _decoded(answer: str, form: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=form)
    except msgspec.DecodeError as error:
        raise _NoAnswerError(f"its answer cannot be read ({error})") from error
