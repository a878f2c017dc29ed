#!/usr/bin/env bash
# Runs a recipe under a real Slurm of its own, with two nodes on loopback and a time limit of one minute.
# The long run must be requeued at the limit and after a pre-emption, and repeat at most one update each
# time. A run that diverges must stop only the one that starts from it. It takes about 5 minutes.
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
  for _ in {1..6000}; do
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
SlurmdSpoolDir=$out/spool-%n
SlurmctldPidFile=$out/slurmctld.pid
SlurmdPidFile=$out/slurmd-%n.pid
SlurmctldLogFile=$out/slurmctld.log
SlurmdLogFile=$out/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/linear
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=2
NodeName=node1 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=16818 CPUs=1
NodeName=node2 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=16819 CPUs=1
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
slurmd -N node1
slurmd -N node2

depthplug fetch generated --out "$out/raw"
depthplug prepare -s de -t en --train "$out/raw/train" --valid "$out/raw/valid" \
  --test "$out/raw/test" --vocab-size 500 --out "$out/data"
updates=1500
cat > "$out/recipe.yaml" << END
extends: common
title: Slurm check
bleu: sacrebleu
settings:
  {batch: 512, rate: 0.003, warmup: 100, updates: $updates, save_every: 100000, average: 1, lines: 50,
   precision: --log-interval 1 --disable-validation --save-interval 100000,
   model: --arch depth_transformer_tiny --encoder-layers 1 --decoder-layers 2}
decode: --beam 1
runs:
  diverging: {train: "{model} --criterion label_smoothed_cross_entropy --lr 1e30"}
  long: {train: "{model} --criterion nxm_loss --nxm-mode sampled"}
  after-{run}:
    each: {run: [diverging, long]}
    start: "{run}"
    train: "{model} --criterion nxm_loss --max-update 5"
tables:
  - title: All runs
    rows:
      - {label: "{run}", each: {run: "diverging,after-diverging,long,after-long"}, system: "{run}/default"}
END
depthplug recipe "$out/recipe.yaml" "$out/data" "$out/runs" --slurm --cpu --nodes 2 --sbatch='--time 1' > "$out/jobs"
log=$out/runs/slurm/$(head -n 1 "$out/jobs")_1.log

has_resumed() { sed -n '/Loaded checkpoint/,$p' "$log" 2> /dev/null | grep -c train_inner | grep -q ..; }
await "the second allocation" has_resumed
sbatch --partition urgent --output /dev/null --wrap true
queue_is_empty() { [ -z "$(squeue --noheader)" ]; }
await "the last job" queue_is_empty

depthplug table "$out/runs" | tee "$out/table.md"
[ "$(grep -Ec 'diverging +\| failed' "$out/table.md")" -eq 2 ] || fail "two runs should have failed"
[ "$(grep -Ec 'long +\| [0-9]' "$out/table.md")" -eq 2 ] || fail "two runs should have finished"
grep -q "\"updates\": $updates," "$out/runs/long/seed-1/trained" || fail "the long run did not end at $updates"
grep -q PREEMPTION "$log" || fail "the long run was never pre-empted"
at_limit=$(grep -c 'the time is up' "$log") || fail "the long run never reached its time limit"
repeated=$(grep train_inner "$log" | grep -o 'num_updates=[0-9]*' | sort | uniq -d | wc -l)
[ "$repeated" -le $((at_limit + 1)) ] || fail "$repeated updates were repeated"
echo "The long run was requeued $at_limit times at its limit and pre-empted once, and repeated $repeated updates."
