"""Work spread over devices and hosts. No other module calls `jax.pmap`."""

import functools
import hashlib
import math
import os
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils

from reidjax import progress
from reidjax.errors import Unavailable, UserError, first_line, is_transient
from reidjax.replicas import AXIS, Resident, Tree, dealt, replicate

Arrays = dict[str, np.ndarray]

_TRANSIENT = "transient: "
_JOB, _COUNT = "shared job", "shared rows"
_jobs: dict[str, Callable[..., Tree]] = {}
_others_wait = ContextVar("others_wait", default=False)
"""Set within `on_primary`. Other threads do not see it, so only one ever talks to the hosts."""


class Sliceable(Protocol):
    """An array, or something that makes a slice of one on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return jax.default_backend()


def describe() -> str:
    """The hardware, for a log line or a benchmark's table."""
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def check_batch(size: int, settings: list[str]) -> None:
    """Refuses a global batch, the product of these settings, that cannot be sharded evenly."""
    devices = jax.device_count()
    if size % devices:
        raise UserError(
            f"A batch of {size} images does not divide among {devices} devices. "
            f"Make {' × '.join(f'--config.{name}' for name in settings)} a multiple of {devices}, "
            "or use a count of devices that divides it."
        )


def shard(batches: np.ndarray) -> np.ndarray:
    """(steps, global batch, ...) -> (this host's devices, steps, one device's share, ...)."""
    shares = batches.reshape(
        len(batches), jax.process_count(), jax.local_device_count(), -1, *batches.shape[2:]
    )
    return shares[:, jax.process_index()].swapaxes(0, 1)


def pmap_step(step: Callable[..., tuple[Tree, Tree]]) -> Callable[..., tuple[Tree, Tree]]:
    """Maps `step(state, ...)` over all devices of all hosts, and donates the state."""
    return jax.pmap(step, axis_name=AXIS, donate_argnums=0)


def gather(tree: Tree) -> Tree:
    """Inside a step: every device's rows, in the order of the global batch."""
    return jax.lax.all_gather(tree, AXIS, tiled=True)


def mean(tree: Tree) -> Tree:
    """Inside a step: the mean over devices."""
    return jax.lax.pmean(tree, AXIS)


def example_keys(key: jax.Array, count: int) -> jax.Array:
    """Inside a step: a key for each of this device's examples, set by its place in the global batch."""
    places = jax.lax.axis_index(AXIS) * count + jnp.arange(count)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, places)


@functools.lru_cache(maxsize=32)
def _pmap_blocks(function: Callable[..., Tree], static: tuple[Any, ...]) -> Callable[..., Tree]:
    def over_blocks(shared: Tree, blocks: jax.Array) -> Tree:
        def one(_: None, block: jax.Array) -> tuple[None, Tree]:
            return None, function(shared, block, *static)

        # A CPU then works on two blocks at once, which fills the cores that small operations leave idle.
        return jax.lax.scan(one, None, blocks, unroll=2)[1]

    return jax.pmap(over_blocks, devices=jax.local_devices())


_devices_owner: int | None = None
"""The process that had started JAX when it forked."""


def _note_fork() -> None:
    from jax._src import xla_bridge

    global _devices_owner
    if _devices_owner is None and xla_bridge.backends_are_initialized():
        _devices_owner = os.getpid()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(before=_note_fork)


def _refuse_forked_process() -> None:
    """A fork copies none of XLA's threads, so work that is handed to them would wait for ever."""
    if _devices_owner not in (None, os.getpid()):
        raise UserError(
            "This process was forked after its parent loaded a model or used JAX, and JAX cannot run in it. "
            'Start workers with multiprocessing.get_context("spawn"), and load the model in each.'
        )


class Replicated:
    """A tree on each of this host's devices, for `map_rows`."""

    def __init__(self, tree: Tree) -> None:
        _refuse_forked_process()
        self.replicas = replicate(tree)


def map_rows(
    function: Callable[..., Tree],
    shared: Replicated,
    rows: Sliceable,
    *static: Any,
    block: int,
    blocks_per_call: int = 1,
) -> Iterator[Tree]:
    """Yields `function(shared, block_of_rows, *static)` for consecutive runs of `rows`, as NumPy arrays.

    Blocks have one shape, so that `function` compiles once, and are spread over this host's devices.
    XLA on a CPU pages in its scratch memory anew at each call, which several blocks per call amortise.
    """
    _refuse_forked_process()
    devices = jax.local_device_count()
    per_device = -(-len(rows) // devices)
    block = min(block, 1 << (per_device - 1).bit_length())
    blocks_per_call = min(blocks_per_call, -(-per_device // block))
    span = devices * blocks_per_call * block
    mapped = _pmap_blocks(function, static)

    def fetch(count: int, result: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.asarray(leaf).reshape(span, *leaf.shape[3:])[:count], result)

    # One call stays in flight while the host prepares the next and the caller uses the last.
    flying: deque[tuple[int, Tree]] = deque()
    for start in range(0, len(rows), span):
        blocks = _blocks(rows, start, (devices, blocks_per_call, block))
        flying.append((min(span, len(rows) - start), mapped(shared.replicas, blocks)))
        if len(flying) > 1:
            yield fetch(*flying.popleft())
    yield fetch(*flying.popleft())


def _blocks(rows: Sliceable, start: int, shape: tuple[int, ...]) -> jax.Array:
    """The rows from `start` on in this shape, padded where they end."""
    span = math.prod(shape)
    if isinstance(rows, Resident):
        return rows[np.arange(start, start + span).clip(max=len(rows) - 1).reshape(shape)]
    run = rows[start : start + span]
    if len(run) < span:
        run = np.concatenate([run, np.zeros((span - len(run), *run.shape[1:]), run.dtype)])
    # Laid out as resident rows are, or a program that has compiled for the one would compile again.
    return dealt(run.reshape(*shape, *run.shape[1:]))


def concatenate(trees: Iterator[Tree]) -> Tree:
    """Joins what `map_rows` yields."""
    return jax.tree.map(lambda *runs: np.concatenate(runs), *trees)


_held_until_exit = ExitStack()


def join_hosts() -> None:
    """Connects to the other hosts of a run. It has to come before anything touches a device.

    `JAX_COORDINATOR_ADDRESS`, `JAX_NUM_PROCESSES` and `JAX_PROCESS_ID` say who they are. On Cloud TPU and
    under Slurm, JAX finds that out by itself.
    """
    with ExitStack() as held:
        try:
            held.enter_context(_place_lock())
        except filelock.Timeout:
            raise UserError(
                "This host's part of a run is already live on this machine, and joining twice would abort "
                "all hosts. Let it finish, or stop it with SIGTERM."
            ) from None
        _connect()
        _held_until_exit.push(held.pop_all())


def _place_lock() -> filelock.BaseFileLock:
    """A lock on this process's place in its run, by all that JAX may work that place out from."""
    names = "JAX_COORDINATOR_ADDRESS", "JAX_PROCESS_ID", "SLURM_JOB_ID", "SLURM_PROCID", "TPU_WORKER_ID"
    ranks = map(os.environ.get, (*names, "OMPI_MCA_orte_hnp_uri", "OMPI_COMM_WORLD_RANK"))
    place = hashlib.sha256(repr([socket.gethostname(), os.path.expanduser("~"), *ranks]).encode()).hexdigest()
    return filelock.FileLock(os.path.join(tempfile.gettempdir(), f"reidjax-{place[:16]}.lock"), timeout=0)


def _connect() -> None:
    names = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"
    address, count, index = map(os.environ.get, names)
    local = (address or "").startswith(("127.0.0.1:", "localhost:"))
    # The service swallows SIGTERM, which the loop handles itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            address,
            int(count) if count else None,
            int(index) if index else None,
            # Even when told all three, JAX would ask Kubernetes or a metadata server.
            cluster_detection_method="deactivate" if address and count and index else None,
            # JAX would listen on every interface, even for a run on 127.0.0.1.
            coordinator_bind_address=address if local else None,
            heartbeat_timeout_seconds=60,
            shutdown_timeout_seconds=60,
        )
    except (ValueError, IndexError) as error:
        raise UserError(
            f"Cannot tell who the other hosts are: {error}\nOutside Cloud TPU and Slurm, "
            f"--distributed needs {names[0]} (HOST:PORT), {names[1]} and {names[2]}."
        ) from None
    if local:
        _keep_collectives_on_loopback()
    sys.excepthook = _leave_at_once
    # On CPUs the first exchange gives up after 30 s, so it comes before hosts drift apart reading data.
    from_all("")
    if not is_primary():
        progress.silence()


def _keep_collectives_on_loopback() -> None:
    """Gloo listens on the address of the machine's name, and JAX has no public setting for another."""
    from jax._src import distributed, lib, xla_bridge

    client: Any = distributed.global_state.client
    gloo = lib._jax.make_gloo_tcp_collectives(client, hostname="127.0.0.1")
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)


def _leave_at_once(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """On a usual exit JAX waits for the other hosts, which would be waiting for this one."""
    if "Gloo" in str(error):
        print("reidjax: Lost another host. The same command resumes the run.", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)
    os._exit(1)


def is_primary() -> bool:
    """Whether this is the host that logs and writes."""
    return jax.process_index() == 0


def across_hosts(function: Callable[[slice], Tree], count: int) -> Tree:
    """`function` of all `count` rows, of which each host works out its share."""
    hosts = jax.process_count()
    if hosts == 1 or count < hosts:
        return function(slice(0, count))
    share = -(-count // hosts)
    # The last shares overlap, so that all have one shape.
    starts = np.minimum(np.arange(hosts) * share, count - share)
    start = int(starts[jax.process_index()])

    def joined(own: np.ndarray) -> np.ndarray:
        parts = multihost_utils.process_allgather(own)
        whole = np.empty((count, *parts.shape[2:]), parts.dtype)
        whole[starts[:, None] + np.arange(share)] = parts
        return whole

    return jax.tree.map(joined, function(slice(start, start + share)))


def on_primary(function: Callable[[], Arrays]) -> Arrays:
    """Runs `function` on the primary host, and gives every host its result.

    The others help with whatever it calls that is `shared_out`. They decide nothing, so rounding cannot
    lead hosts apart.
    """
    if jax.process_count() == 1:
        return function()
    if is_primary():
        token = _others_wait.set(True)
        try:
            return _broadcast(function())
        finally:
            _others_wait.reset(token)
    while _JOB in (message := _broadcast({})):
        _do_share(message)
    return message


def shared_out(job: Callable[..., Tree]) -> Callable[..., Tree]:
    """Turns `job(rows, **arrays)` into a function of `(count, **arrays)` that does all `count` rows.

    Within `on_primary`, the arrays go to all hosts, and each does a slice of the rows.
    """
    name = f"{job.__module__}.{job.__name__}"
    _jobs[name] = job

    def all_rows(count: int, **arrays: np.ndarray) -> Tree:
        if not _others_wait.get():
            return job(slice(0, count), **arrays)
        order = {_JOB: np.frombuffer(name.encode(), np.uint8), _COUNT: np.array(count)}
        return _do_share(_broadcast(arrays | order))

    return all_rows


def _do_share(message: Arrays) -> Tree:
    job, count = _jobs[message.pop(_JOB).tobytes().decode()], int(message.pop(_COUNT))
    return across_hosts(functools.partial(job, **message), count)


def _broadcast(arrays: Arrays) -> Arrays:
    """The primary host's arrays, which the others need not know the names or shapes of."""
    content = safetensors.numpy.save({name: np.array(each, order="C") for name, each in arrays.items()})
    # In two halves, since JAX has no 64-bit integers by default.
    halves = multihost_utils.broadcast_one_to_all(np.array([len(content)], np.uint64).view(np.uint32))
    length = int(np.asarray(halves).view(np.uint64)[0])
    # All hosts must pass arrays of one shape, and each new shape compiles, so it is a power of two.
    # A broadcast is a sum, which would widen bytes to 32 bits each.
    padded = np.frombuffer(content.ljust(1 << length.bit_length()), np.uint32)
    received = np.asarray(multihost_utils.broadcast_one_to_all(padded)).view(np.uint8)
    return safetensors.numpy.load(received[:length].tobytes())


def from_all(text: str) -> list[str]:
    """The first kilobyte of each host's text, once all have called this."""
    if jax.process_count() == 1:
        return [text]
    padded = np.frombuffer(text.encode(errors="replace")[:1024].ljust(1024), np.uint8)
    return [bytes(row).decode(errors="ignore").rstrip() for row in multihost_utils.process_allgather(padded)]


@contextmanager
def failing_together() -> Iterator[None]:
    """Hosts leave this block together, and all with an error if any meets a user's mistake or a store's."""
    try:
        yield
    except Exception as error:
        if is_transient(error):
            from_all(_TRANSIENT + first_line(error))
        elif isinstance(error, UserError | OSError):
            from_all(str(error))
        raise
    for host, message in enumerate(from_all("")):
        if message.startswith(_TRANSIENT):
            raise Unavailable(f"On host {host}: {message.removeprefix(_TRANSIENT)}")
        if message:
            raise UserError(f"On host {host}: {message}")
