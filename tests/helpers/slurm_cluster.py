"""A real one-node Slurm on loopback, in network and process namespaces of its own."""

import os
import re
import shutil
import socket
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers.workflow_project import wait_until

PACKAGES = ["slurmctld", "slurmd", "slurm-client", "munge"]

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MinJobAge=3600
KillWait=5
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:1
PartitionName=other Nodes=ALL Default=YES State=INACTIVE
PartitionName=research Nodes=ALL
"""

# The node has a temporary directory of its own, as a real one does.
DAEMONS = """\
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs none tmp
head -c 128 /dev/urandom > munge.key
chmod 600 munge.key
munged --foreground --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \
    --seed-file="$PWD/munge.seed" &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -d "$(command -v slurmstepd)" &
wait
"""


def unpack_debian_packages(directory):
    """Slurm's clients are better not installed: without a controller they stall every start of Snakemake."""
    archives, root = directory / "archives", directory / "root"
    (archives / "partial").mkdir(parents=True)
    options = ["--yes", "--download-only", "--no-install-recommends", "-o", f"Dir::Cache::archives={archives}"]
    if not shutil.which("apt-get") or subprocess.run(["apt-get", "install", *options, *PACKAGES]).returncode:
        pytest.skip("Slurm is not installed, and apt-get could not download it (`apt-get update` may help)")
    for package in archives.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, root], check=True)
    for program in root.glob("usr/sbin/*-wlm"):
        program.rename(str(program).removesuffix("-wlm"))
    return root / "usr"


class SlurmCluster:
    """A command that follows `wrapper`, and has `environment`, runs on the submitting host."""

    def __init__(self, directory):
        self.directory = directory
        self.wrapper = []
        self.environment = {"SLURM_CONF": str(directory / "slurm.conf"), "TMPDIR": str(directory / "tmp")}
        path = os.environ["PATH"]
        settings = SLURM_CONF.format(host=socket.gethostname().split(".")[0], directory=directory)
        if not shutil.which("slurmctld"):
            unpacked = unpack_debian_packages(directory)
            (plugins,) = unpacked.glob("lib/*/slurm-wlm")
            settings += f"PluginDir={plugins}\n"
            path = f"{unpacked}/bin:{unpacked}/sbin:{path}"
            self.environment["LD_LIBRARY_PATH"] = f"{plugins}:{plugins.parent}"
        for name in ("state", "spool", "tmp", "bin"):
            (directory / name).mkdir()
        srun = directory / "bin/srun"  # the executor calls it without SLURM_CONF
        srun.write_text(f'#!/bin/sh\nSLURM_CONF={directory}/slurm.conf exec {shutil.which("srun", path=path)} "$@"\n')
        srun.chmod(0o755)
        self.environment["PATH"] = f"{srun.parent}:{path}"
        os.mknod(directory / "gpu0", stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)  # any device will do
        (directory / "slurm.conf").write_text(settings)
        (directory / "gres.conf").write_text(f"Name=gpu File={directory}/gpu0\n")
        (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")

    @contextmanager
    def run_daemons(self):
        command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", DAEMONS]
        with (self.directory / "daemons.log").open("w") as log:
            daemons = subprocess.Popen(
                command, cwd=self.directory, env={**os.environ, **self.environment}, stdout=log, stderr=log
            )
        try:
            wait_until((self.directory / "slurmd.pid").exists, daemons)
            self.wrapper = ["nsenter", f"--net=/proc/{daemons.pid}/ns/net"]
            wait_until(lambda: "idle" in self.run_command("sinfo", "--noheader", "--format=%T"), daemons)
            yield self
        finally:
            daemons.kill()  # killing the namespace's first process kills the others
            daemons.wait()

    def run_command(self, *command):
        environment = {**os.environ, **self.environment}
        return subprocess.check_output([*self.wrapper, *command], env=environment, text=True)

    def list_jobs(self):
        """Return Slurm's record of each job, oldest first."""
        lines = self.run_command("scontrol", "--oneliner", "show", "job").splitlines()
        records = [dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in lines if line.startswith("JobId")]
        return sorted(records, key=lambda record: int(record["JobId"]))
