#!/usr/bin/env bash
# One sweep as a Slurm array: sbatch scripts/slurm-array.sh SPEC DIR
# DIR must be on a file system that every node sees. Submit again to resume or after growing SPEC.
#SBATCH --array=0-7
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@30
set -euo pipefail

# Not every cluster puts a job's memory in a cgroup, so state the bound, and leave room for the data.
# exec lets Slurm's SIGTERM reach the sweep, which saves before it stops.
exec torchbudget sweep "$1" --out "$2" \
    --shard "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))/$SLURM_ARRAY_TASK_COUNT" \
    --threads "$SLURM_CPUS_PER_TASK" \
    --memory "$((SLURM_MEM_PER_NODE / 2))MB"
