"""The launchers, against stand-ins that note their arguments and run the commands that they are handed."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import tomllib
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
STAND_IN = """
import json, os, shutil, signal, subprocess, sys, time
from pathlib import Path

name, words = Path(sys.argv[0]).name, sys.argv[1:]
home = Path(os.environ["HOME"])
flags = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)

def note(*call):
    with (home / "calls").open("a") as calls:
        calls.write(json.dumps(call) + "\\n")

def next_of(script):
    first, *rest = (home / script).read_text().split(",")
    if rest:
        (home / script).write_text(",".join(rest))
    return first

if name == "reidjax" and (home / "linger").exists():
    signals = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    note("waiting")
    while not signals:
        time.sleep(0.01)
    time.sleep(0.3)
    note("signals", *signals)
    sys.exit(130)
note(name, *words)
if name == "reidjax":
    print("training", flush=True)
    while (home / "busy").exists():
        time.sleep(0.01)
    note("environment", {key: value for key, value in os.environ.items() if key.startswith("JAX_")})
    sys.exit(int(next_of("statuses")) if os.environ.get("JAX_PROCESS_ID") != "0" else 0)
elif "describe" in words:
    state = next_of("states")
    print(state)
    sys.exit(not state)
elif "scp" in words:
    shutil.copy(words[4], home / words[5].partition(":")[2])
elif "ssh" in words and " train " in flags["--command"] and next_of("connections") == "drops":
    # The session is hung up once the run has begun, and gcloud repeats the command.
    session = subprocess.Popen(
        ["bash", "-c", flags["--command"]], cwd=home, stdout=subprocess.PIPE, start_new_session=True
    )
    session.stdout.readline()
    os.killpg(session.pid, signal.SIGHUP)
    note("dropped")
    sys.exit(subprocess.call(["bash", "-c", flags["--command"]], cwd=home))
elif "--command" in flags:
    sys.exit(subprocess.call(["bash", "-c", flags["--command"]], cwd=home))
elif name in ("sbatch", "srun"):
    rest = words[[word.startswith("--") for word in words].index(False) :]
    sys.exit(subprocess.call(rest, env=os.environ | {"SLURM_CPUS_PER_TASK": flags["--cpus-per-task"]}))
"""
LAUNCHERS = {
    "local": ["2", "3"],
    "slurm": ["2", "4", "--time=60"],
    "gke": ["mall", "pods", "v5litepod-16", "example.test/reidjax:1", "--priority=high"],
    "tpu_vm": ["mall", "us-west4-a", "v5litepod-16", "v2-alpha-tpuv5-lite", "--spot"],
}


class Cloud:
    """A home folder, and a PATH on which the stand-ins hide any real program of their names."""

    def __init__(self, home):
        self.home = home
        programs = home / "reidjax-env" / "bin"
        programs.mkdir(parents=True)
        for name in ("gcloud", "xpk", "docker", "sbatch", "srun", "sleep", "reidjax"):
            (programs / name).write_text(f"#!{sys.executable} -S{STAND_IN}")
        # Stands in for pip, which like Ubuntu 24.04's installs only to a --target, and is Python otherwise.
        (programs / "python3").write_text(
            f'#!/bin/sh\n[ "$1" = -m ] || exec "{sys.executable}" "$@"\necho "$*" | grep -q -e --target\n'
        )
        (uv := home / "reidjax-uv" / "bin" / "uv").parent.mkdir(parents=True)
        uv.write_text("#!/bin/sh\necho '[\"uv\"]' >>calls\n")
        for program in (*programs.iterdir(), uv):
            program.chmod(0o755)
        self.environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": f"{programs}:{os.defpath}"}
        self.script(states=",WAITING_FOR_RESOURCES,ACTIVE", statuses="0", connections="holds", calls="")

    def script(self, **answers):
        for name, text in answers.items():
            (self.home / name).write_text(text)

    def start(self, *words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(words, env=self.environment, cwd=self.home, **pipes, **options)

    def launch(self, name, *words, status=0):
        process = self.start(CHECKOUT / "launch" / f"{name}.sh", *words)
        out, err = process.communicate(timeout=60)
        assert process.returncode == status, err
        return out, err

    def calls(self, name=None):
        calls = map(json.loads, (self.home / "calls").read_text().splitlines())
        return [call[1:] for call in calls if name in (None, call[0])]

    def gcloud_verbs(self):
        return [call[3] for call in self.calls("gcloud") if call[3] != "describe"]


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


def awkward_words():
    rng = random.Random(0)
    drawn = ["".join(rng.choices(" \t\n'\"\\$`!*?~#&;|<>(){}[]%=aé", k=8)) for _ in range(40)]
    return ["--workdir=gs://a b/it's", "$(touch expanded)", "", "*", "--", *drawn]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_every_word_reaches_the_command_unchanged(name, cloud):
    cloud.launch(name, *LAUNCHERS[name], "--", *awkward_words())
    copies = 2 if name == "local" else 1
    assert cloud.calls("reidjax") == [["train", "--distributed", *awkward_words()]] * copies
    assert not (cloud.home / "expanded").exists()


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_dry_run_only_prints_commands_that_would_do_the_same(name, cloud):
    printed, _ = cloud.launch(name, "--dry-run", *LAUNCHERS[name], "--", *awkward_words())
    assert not cloud.calls()
    replay = cloud.start("bash", "-ec", printed + "wait")
    _, error = replay.communicate(timeout=60)
    assert replay.returncode == 0, error
    assert cloud.calls("reidjax")[0] == ["train", "--distributed", *awkward_words()]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_wrong_call_gets_the_usage(name, cloud):
    own = LAUNCHERS[name]
    for words in (
        [],
        own,
        [*own, "--"],
        [own[0], "--", "--workdir=w"],
        [*own, "--", "--workdir=gs://w", "--dry-run"],
    ):
        assert f"launch/{name}.sh [--dry-run]" in cloud.launch(name, *words, status=2)[1]
    assert not cloud.calls()


def test_a_preempted_slice_is_requested_again(cloud):
    cloud.script(states=",ACTIVE,SUSPENDING,SUSPENDING,SUSPENDED,,PROVISIONING,ACTIVE", statuses="130,0")
    _, error = cloud.launch("tpu_vm", *LAUNCHERS["tpu_vm"], "--", "--workdir=gs://w")
    attempt = ["create", "scp", "ssh", "ssh"]
    assert cloud.gcloud_verbs() == [*attempt, "delete", *attempt]
    for call in cloud.calls("gcloud"):
        assert "--zone=us-west4-a" in call
        assert ("--worker=all" in call) == (call[2] == "tpu-vm")
        assert ("--spot" in call) == (call[3] == "create")
    assert "billed until it is deleted" in error
    with tarfile.open(cloud.home / "reidjax.tar") as sent:
        assert {"pyproject.toml", "reidjax/parallel.py", "configs/adapt.py"} <= set(sent.getnames())


@pytest.mark.parametrize(
    ("state", "statuses", "status", "attempts"), [("ACTIVE", "75,1,2", 2, 3), ("FAILED", "0", 1, 0)]
)
def test_a_failing_run_is_restarted_but_a_mistake_is_not(state, statuses, status, attempts, cloud):
    cloud.script(states=state, statuses=statuses)
    cloud.launch("tpu_vm", *LAUNCHERS["tpu_vm"], "--", "--workdir=gs://w", status=status)
    assert cloud.gcloud_verbs() == ["scp", "ssh", "ssh"] * attempts
    assert len(cloud.calls("reidjax")) == attempts


def test_a_dropped_connection_and_a_second_launch_leave_a_live_run_alone(cloud):
    cloud.script(states="ACTIVE", connections="drops,holds", busy="")
    words = *LAUNCHERS["tpu_vm"], "--", "--workdir=gs://w"
    launches = []
    try:
        for _ in range(2):
            launches.append(cloud.start(CHECKOUT / "launch" / "tpu_vm.sh", *words))
            assert "Following its log" in launches[-1].stderr.readline()
        assert "Another run is live" in cloud.launch("tpu_vm", *words, "--config.seed=1", status=2)[1]
    finally:
        (cloud.home / "busy").unlink()
    for launch in launches:
        launch.communicate(timeout=60)
        assert launch.returncode == 0
    # A command that is repeated after the run has ended only reports it.
    assert cloud.start("bash", "-c", cloud.calls("gcloud")[3][-1].partition("=")[2]).wait(60) == 0
    assert [len(cloud.calls(name)) for name in ("dropped", "reidjax", "environment", "uv")] == [1, 1, 1, 2]


def test_slurm_gets_a_task_for_each_gpu(cloud):
    cloud.launch("slurm", *LAUNCHERS["slurm"], "--cpus-per-task=3", "--", "--workdir=w")
    assert {"--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=4", "--time=60"} <= {
        *cloud.calls("sbatch")[0]
    }
    assert "--cpus-per-task=3" in cloud.calls("srun")[0]


def test_xpk_gets_the_pushed_image_and_a_command_of_one_line(cloud):
    """xpk pastes the command into a YAML block, which a line break would end."""
    cloud.launch("gke", *LAUNCHERS["gke"], "--", *awkward_words())
    (build, named, (verb, image)), [create] = cloud.calls("docker"), cloud.calls("xpk")
    assert named == [verb, LAUNCHERS["gke"][3]] and verb == "push"
    assert {f"--tag={image}", f"--tag={named[1]}"} <= {*build}
    # No node can hold an older image under this tag.
    assert image.startswith(f"{named[1]}-")
    assert (
        image not in cloud.launch("gke", "--dry-run", *LAUNCHERS["gke"], "--", "--workdir=gs://w")[0].split()
    )
    assert {f"--docker-image={image}", "--workload=mall", "--cluster=pods", "--priority=high"} <= {*create}
    assert create[-1].startswith("--command=exec reidjax") and "\n" not in create[-1]


def test_the_extras_that_the_launchers_install_exist():
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"tpu", "gcs"} <= extras.keys()
    for name in ("Dockerfile", "tpu_host.sh"):
        assert "[tpu,gcs]" in (CHECKOUT / "launch" / name).read_text()


def test_local_processes_meet_on_loopback_and_any_failure_counts(cloud):
    cloud.script(statuses="7")
    cloud.launch("local", "2", "3", "--", "--workdir=w", status=7)
    first, second = (each for [each] in cloud.calls("environment"))
    assert {first.pop("JAX_PROCESS_ID"), second.pop("JAX_PROCESS_ID")} == {"0", "1"}
    assert first == second
    assert first.pop("JAX_COORDINATOR_ADDRESS").startswith("127.0.0.1:")
    assert first == {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3", "JAX_NUM_PROCESSES": "2"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_local_processes_get_one_signal_and_time_to_save(number, cloud):
    cloud.script(linger="")
    process = cloud.start(
        *(CHECKOUT / "launch" / "local.sh", "2", "1", "--", "--workdir=w"),
        process_group=0,
        # Tests that run in a shell's background inherit an ignored SIGINT, which bash cannot trap.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(cloud.calls("waiting")) < 2 and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, number)
    assert process.wait(timeout=30) == 130
    assert cloud.calls("signals") == [[signal.SIGTERM]] * 2
    process.communicate()


def test_shellcheck():
    program = shutil.which("shellcheck", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    scripts = sorted(CHECKOUT.glob("launch/*.sh"))
    checked = subprocess.run([program, *scripts], cwd=CHECKOUT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("name", ["gke", "tpu_vm"])
def test_a_cloud_run_needs_a_bucket(name, cloud):
    assert "gs://" in cloud.launch(name, *LAUNCHERS[name], "--", "--workdir=runs/mall", status=2)[1]
