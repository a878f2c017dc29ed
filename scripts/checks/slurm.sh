#!/usr/bin/env bash
# Runs a recipe under a real Slurm of its own on loopback, with two ranks a job. One job is pre-empted
# and one gets its time limit's warning. Both must be requeued, and resume from a checkpoint.
# Needs root, two cores, and Debian's slurm-wlm and munge.
# Usage: slurm.sh OUT
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../environment.sh"

fail() {
  echo "slurm.sh: error: $1" >&2
  exit 1
}

# await DESCRIPTION COMMAND...
await() {
  for _ in {1..3000}; do
    ! "${@:2}" || return 0
    sleep 0.2
  done
  fail "gave up waiting for $1; the logs are in $out"
}

[ $# -eq 1 ] || fail "usage: slurm.sh OUT"
[ "$(id -u)" -eq 0 ] || fail "slurmd needs root"
command -v munged slurmctld slurmd > /dev/null || fail "install slurm-wlm and munge"
[[ $1 != *[[:space:]#%]* ]] || fail "slurm.conf cannot hold the path $1"
mkdir "$1"
out=$(cd "$1" && pwd)
mkdir "$out/state"
export SLURM_CONF=$out/slurm.conf OMP_NUM_THREADS=1
cat > "$SLURM_CONF" << END
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$out/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation=$out/state
SlurmdSpoolDir=$out/spool
SlurmctldPidFile=$out/slurmctld.pid
SlurmdPidFile=$out/slurmd.pid
SlurmctldLogFile=$out/slurmctld.log
SlurmdLogFile=$out/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/linear
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=2
NodeName=$(hostname -s) NodeAddr=127.0.0.1 Port=16818 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
END
stop() {
  scancel --user root || true
  cat "$out"/*.pid | xargs kill
}
trap stop EXIT
mungekey --create --keyfile "$out/munge.key"
munged --force --key-file "$out/munge.key" --socket "$out/munge.socket" \
  --pid-file "$out/munged.pid" --log-file "$out/munged.log" --seed-file "$out/munged.seed"
slurmctld
slurmd

depthplug fetch generated --out "$out/raw"
depthplug prepare -s de -t en --train "$out/raw/train" --valid "$out/raw/valid" \
  --test "$out/raw/test" --vocab-size 500 --out "$out/data"
halting=geometric-correctness-0.1
depthplug recipe "$root/scripts/depth_adaptive/iwslt14.yaml" "$out/data" "$out/runs" \
  --scale smoke --set updates=60 --set more_updates=60 --set save_every=20 --set average=0 \
  --runs baseline-1 "$halting" --slurm --cpu --gpus 2 > "$out/jobs"
{ read -r first && read -r second; } < "$out/jobs"

await "the first checkpoint" test -f "$out/runs/baseline-1/seed-1/checkpoints/checkpoint_last.pt"
sbatch --partition urgent --output /dev/null --wrap true
await "the second stage" test -f "$out/runs/$halting/seed-1/checkpoints/checkpoint_last.pt"
scancel --batch --signal USR1 "${second}_0"
queue_is_empty() { [ -z "$(squeue --noheader)" ]; }
await "the last job" queue_is_empty

for job in "$first" "$second"; do
  grep -E 'CANCELLED .* (PREEMPTION|REQUEUE)' "$out/runs/slurm/${job}_0.log" ||
    fail "job $job was never stopped"
  grep -E 'Loaded checkpoint .*checkpoint_last.pt .* @ [24]0 updates' "$out/runs/slurm/${job}_0.log" ||
    fail "job $job did not resume"
done
for run in baseline-1 aligned "$halting"; do
  [ -f "$out/runs/$run/seed-1/test/grid.json" ] || fail "$run did not finish"
done
echo "Both jobs were requeued, resumed and finished."
