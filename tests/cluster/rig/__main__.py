"""The rig's command line: python -m tests.cluster.rig --help"""

import argparse
import os
import signal
import subprocess
import sys

from tests.cluster.rig import cluster, confine, images, install, nfs
from tests.cluster.rig.layout import BIN, KUBECONFIG, NO_METADATA, STATE, TORCH, RigError, call, say


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.cluster.rig", description="The test cluster.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("setup", help="install the programs, PyTorch and the models")
    actions.add_parser("add-ons", help="also build the controllers that only the slow tests use")
    actions.add_parser("up", help="start a cluster that stays for four hours")
    actions.add_parser("down", help="end the cluster")
    actions.add_parser("status", help="show the nodes and pods; exit status 1 if no cluster is up")
    run = actions.add_parser("run", help="run a command against the cluster, starting one for it if need be")
    run.add_argument("--no-build", action="store_true", help="keep the last steps' image")
    run.add_argument("command", nargs="+")
    programs = actions.add_parser("programs", help="run a command with the clients and PyTorch on PATH")
    programs.add_argument("command", nargs="+")
    on_nfs = actions.add_parser("nfs", help="run a command in User-mode Linux, which has an NFS server")
    on_nfs.add_argument("command", nargs="+")
    return parser.parse_args()


def run(command: list[str], *, build: bool) -> int:
    started = cluster.ensure_up()
    try:
        env = cluster.environment(images.provide_steps(build=build))
        with subprocess.Popen([*confine.enter("net"), *command], env=env) as child:
            # The terminal sends Ctrl-C to the command as well, which needs the cluster while it tidies up.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return child.returncode if child.returncode >= 0 else 128 - child.returncode
    finally:
        if started:
            cluster.down()


def status() -> int:
    if not confine.init_pid():
        print("down")
        return 1
    print(f"up, as process {confine.init_pid()}; logs are in {STATE / 'logs'}")
    print(call(*confine.inside(), "kubectl", "--kubeconfig", KUBECONFIG, "get", "nodes,pods", "-A"), end="")
    return 0


def main() -> int:
    arguments = parse()
    if reason := install.unsupported():
        say(f"SKIPPED, and NO CLUSTER TEST RAN: {reason}")
        return 0
    if os.geteuid() != 0:
        raise RigError("run this as root: it installs packages and gives the cluster a range of user ids")
    os.umask(0o022)  # the cluster's user reads what is installed here
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    if arguments.action == "status":
        return status()
    if arguments.action == "down":
        cluster.down()
        return 0
    install.everything()
    if arguments.action == "add-ons":
        from tests.cluster.rig import add_ons  # it imports the whole client, which no other action needs

        add_ons.install_all()
    if arguments.action == "run":
        return run(arguments.command, build=not arguments.no_build)
    path = os.pathsep.join([str(BIN), str(TORCH / "bin"), os.environ["PATH"]])
    if arguments.action == "programs":
        os.execvpe("env", ["env", *arguments.command], os.environ | NO_METADATA | {"PATH": path})
    if arguments.action == "nfs":
        return nfs.run(arguments.command, path)
    if arguments.action == "up":
        cluster.ensure_up()
        images.provide_steps()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RigError as error:
        sys.exit(f"rig: {error}")
