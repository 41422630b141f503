"""A job's output, exit status and last checkpoint are the same with the probe as without it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster.rig.layout import OLDEST_PYTHON
from tests.support.probed_jobs import ProbedJob, nvidia_csv, printing, stand_in
from tests.support.training import survivors, wait_until
from trainlane.analysis.probe.files import read_nodes, read_samples
from trainlane.analysis.probe.hang import explain_hang
from trainlane.probe import layout
from trainlane.steps.train import probe

# It prints what a hook could disturb, waits while the test does its worst, saves, and fails in its own way.
TRAIN = """
    import os, signal, sys, threading, time
    import paddle
    print(sys.path, "sitecustomize" in sys.modules and sys.modules["sitecustomize"])
    print(threading.active_count(), [signal.getsignal(number) for number in range(1, 32)])
    {more}
    print("waiting", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.02)
    open("checkpoint", "w").write("step 7")
    sys.exit(3)
"""
LOADERS = (
    "import multiprocessing; pool = multiprocessing.get_context('fork').Pool(2); "
    "print(pool.map(abs, range(-4, 0))); pool.close(); pool.join()"
)


@pytest.fixture(
    params=[Path(sys.executable), pytest.param(OLDEST_PYTHON / "bin/python3", marks=pytest.mark.real)],
    ids=["this Python", "3.8"],
)
def image(request, tmp_path):
    """A PATH on which `python3` is this Python or the oldest that the probe supports."""
    return stand_in(tmp_path / "bin", "python3", f'exec "{request.param}" "$@"')


@pytest.fixture
def compare(tmp_path):
    """Run a job without the probe and with it, asking for its stacks meanwhile. Return the probed one."""

    def compare(run="python3 train.py", more="", prepare=None, meanwhile=ProbedJob.stacks, env=None, **job):
        outcomes = []
        for probed in (False, True):
            volume = tmp_path / "volume"
            shutil.rmtree(volume, ignore_errors=True)
            started = ProbedJob(volume, run, TRAIN.format(more=more), in_image=True, probe=probed, **job)
            (started.work / "paddle.py").touch()
            if probed and prepare:
                prepare(started)
            with started.start(**env or {}):
                started.wait_for("waiting")
                started.seen = meanwhile(started) if probed and meanwhile else None
                (started.work / "go").touch()
                status = started.nodes[0].wait(120)
            outcomes.append((status, started.log(), (started.work / "checkpoint").read_text()))
        assert outcomes[0] == outcomes[1]
        assert outcomes[0][::2] == (3, "step 7")
        return started

    return compare


def sampler_of(job):
    children = psutil.Process(job.nodes[0].pid).children()
    return next(child for child in children if "-I" in child.cmdline())


def test_while_it_samples_and_takes_stacks(compare, image, tmp_path):
    stand_in(tmp_path / "bin", "nvidia-smi", printing(nvidia_csv({})))
    job = compare(env={"PATH": image}, monitor="nvidia-smi")

    assert "train.py:" in explain_hang(job.seen).message
    assert dict(read_samples(job.attempt))[0][0].devices[0].power_w == 500
    version = os.popen(f"{tmp_path}/bin/python3 -V").read().split()[1]
    assert read_nodes(job.attempt)[0].python == version


def test_with_no_python_in_the_image(compare, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("bash", "tee", "sleep", "mktemp", "rm", "find", "chmod", "cat", "tail", "wc", "mv"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    run = "echo waiting; until [ -e go ]; do sleep 0.02; done; printf 'step 7' >checkpoint; exit 3"

    job = compare(
        run, meanwhile=lambda job: probe.take_stacks(job.attempt), env={"PATH": str(tmp_path / "bin")}
    )

    assert (job.seen, read_nodes(job.attempt)) == ([], {})


def test_with_a_python_that_cannot_run_the_sampler(compare, tmp_path):
    path = stand_in(tmp_path / "bin", "python3", "echo 'Unknown option: -I' >&2; exit 2")
    job = compare(f"{sys.executable} train.py", meanwhile=None, env={"PATH": path})
    assert read_nodes(job.attempt) == {}


@pytest.mark.parametrize("own", ["print('mine ran')", "raise ValueError('mine failed')"])
def test_with_the_users_own_sitecustomize(compare, image, tmp_path, own):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/sitecustomize.py").write_text(own)
    job = compare(env={"PATH": image, "PYTHONPATH": str(tmp_path / "mine")})

    assert job.log().count("mine ran") + job.log().count("mine failed") == 1
    assert explain_hang(job.seen)


@pytest.mark.parametrize("start", ["PYTHONPATH=/mine python3", "python3 -E"])
def test_with_a_command_that_drops_the_hook(compare, image, start):
    assert explain_hang(compare(f"{start} train.py", env={"PATH": image}).seen) is None


def test_with_forked_data_loaders(compare, image):
    assert "[4, 3, 2, 1]" in compare(more=LOADERS, env={"PATH": image}).log()


def test_a_process_without_a_framework_gets_no_thread_and_no_module(compare, image):
    """From Python 3.12 on, a fork warns if there is a second thread."""
    shown = "import os, sys; print(len(os.listdir('/proc/self/task')), {'re', 'json'} & {*sys.modules})"
    compare(f'python3 -c "{shown}"; python3 train.py', meanwhile=None, env={"PATH": image})


def test_a_file_that_took_the_hooks_descriptor_gets_no_dump(compare, image, tmp_path):
    script = tmp_path / "daemon.py"
    script.write_text(
        "import os, sys, time\nos.closerange(3, 100)\nfile = open('checkpoint', 'w')\nprint('waiting')\n"
        "while not os.path.exists('go'): time.sleep(0.02)\nfile.write('step 7')\nsys.exit(3)"
    )
    compare(f"python3 {script}", env={"PATH": image})


@pytest.mark.parametrize(
    ("tool", "problem"),
    [
        ("trap '' TERM; echo $$ >tool.pid; sleep 600", "had not answered"),
        (None, "is not installed"),
        ("head -c 3000000 /dev/urandom; kill -SEGV $$", "showed no device"),
    ],
    ids=["hangs", "is missing", "prints rubbish"],
)
def test_with_a_tool_that(compare, tmp_path, tool, problem):
    path = stand_in(tmp_path / "bin", "python3", f'exec "{sys.executable}" "$@"')
    if tool:
        stand_in(tmp_path / "bin", "cnmon", tool)

    def stacks_once_the_tool_was_asked(job):
        wait_until(lambda: problem in "".join(str(node.problem) for node in read_nodes(job.attempt).values()))
        return job.stacks()

    job = compare(meanwhile=stacks_once_the_tool_was_asked, env={"PATH": path}, monitor="cnmon")

    assert explain_hang(job.seen)
    if "pid" in str(tool):
        wait_until(lambda: not survivors(job.work))


def test_when_the_volume_takes_none_of_its_writes(compare, image):
    def fill(job):
        folder = job.attempt / "probe/node-0"
        folder.mkdir()
        for name in (layout.ARRIVALS, layout.SAMPLES, f"{layout.NODE}.tmp", f"{layout.STACKS}.tmp"):
            (folder / name).symlink_to("/dev/full")

    def ask(job):
        probe.request_stacks(job.attempt)
        return wait_until(lambda: sampler_of(job).num_threads() == 4)

    assert read_nodes(compare(prepare=fill, meanwhile=ask, env={"PATH": image}).attempt) == {}


def test_when_the_volume_has_no_space_for_its_code(compare, image, monkeypatch):
    copy = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda source, target: copy(source, "/dev/full"))
    assert not (compare(meanwhile=None, env={"PATH": image}).attempt / "probe").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_when_the_sampler(compare, tmp_path, number):
    def hit(job):
        wait_until(lambda: read_nodes(job.attempt))
        sampler = sampler_of(job)
        scratch = sampler.cmdline()[-2]
        sampler.send_signal(number)
        return sampler, Path(scratch)

    path = stand_in(tmp_path / "bin", "python3", f'exec "{sys.executable}" "$@"')
    sampler, scratch = compare(meanwhile=hit, env={"PATH": path}).seen

    wait_until(lambda: not sampler.is_running() or sampler.status() == psutil.STATUS_ZOMBIE)
    assert not scratch.exists()


def test_a_stopped_job_still_saves_its_last_checkpoint(image, tmp_path):
    script = """
        import paddle, signal, sys, time
        def save(*_):
            time.sleep(0.3); open("checkpoint", "w").write("last"); print("saved"); sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        print("waiting"); time.sleep(600)
    """
    job = ProbedJob(tmp_path / "volume", "python3 train.py", script, in_image=True)
    (job.work / "paddle.py").touch()
    with job.start(PATH=image):
        job.wait_for("waiting")
        job.stacks()

    assert (job.nodes[0].returncode, job.log()) == (143, "waiting\nsaved\n")
    assert (job.work / "checkpoint").read_text() == "last"


@pytest.mark.real
def test_every_module_loads_on_the_oldest_python(tmp_path):
    """Those of the step hook, `--explain` and `trace` load only beside PyTorch, so no job here has them."""
    probe.copy_package(tmp_path)
    files = (path.relative_to(tmp_path) for path in tmp_path.rglob("*.py"))
    names = [".".join(file.with_suffix("").parts) for file in files if file.stem != "sitecustomize"]
    assert f"{layout.PACKAGE}.explain.tracer" in names
    script = f"import {', '.join(names)}"
    subprocess.run([OLDEST_PYTHON / "bin/python3", "-Bc", script], cwd=tmp_path, check=True)
