#!/usr/bin/env bash
# Run a command beside a one-node Slurm that lives on the loopback of its own network namespace.
# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
PATH=$PATH:/usr/sbin

if [ "${1:-}" != --inside ]; then
    for program in slurmctld slurmd sbatch munged ip unshare; do
        command -v "$program" >/dev/null || {
            echo "$program is missing: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2
            exit 1
        }
    done
    [ "$(id -u)" = 0 ] || { echo "Slurm's daemons need root." >&2; exit 1; }
    exec unshare --net --mount bash "$0" --inside "$@"
fi
shift

scratch=$(mktemp -d)
daemons=()
stop() {
    timeout 10 scancel --user root 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap stop EXIT

ip link set lo up
# Without a second address, getaddrinfo finds no IPv4 configured.
ip address add 127.0.0.2/8 dev lo
host=$(hostname -s)
chmod 755 "$scratch"
mkdir "$scratch"/{etc,state,spool}
cat >"$scratch/etc/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$scratch/munge.sock
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:a100:1
PartitionName=debug Nodes=ALL Default=YES State=UP
PartitionName=gpu Nodes=ALL State=UP
CONF
# Slurm needs a device file for a GPU, and never opens it.
mknod "$scratch/gpu0" c 1 3
echo "Name=gpu Type=a100 File=$scratch/gpu0" >"$scratch/etc/gres.conf"
# Job steps drop SLURM_CONF, so the settings must be in their usual place. Only this namespace sees the mount.
mount --bind "$scratch/etc" /etc/slurm
unset SLURM_CONF

(umask 077 && head -c 128 /dev/urandom >"$scratch/munge.key")
munged --foreground --force --key-file="$scratch/munge.key" --socket="$scratch/munge.sock" \
    --pid-file="$scratch/munge.pid" --seed-file="$scratch/munge.seed" 2>"$scratch/munged.log" &
daemons+=($!)
for _ in {1..100}; do [ -S "$scratch/munge.sock" ] || sleep 0.1; done
slurmctld -D -c >"$scratch/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D >"$scratch/slurmd.log" 2>&1 &
daemons+=($!)

for _ in {1..60}; do
    if [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
tail "$scratch"/*.log >&2
echo "Slurm did not start." >&2
exit 1
