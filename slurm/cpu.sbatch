#!/bin/bash
# Two CPU nodes. Usage: sbatch slurm/cpu.sbatch RUN_FILE [--set KEY=VALUE]...
# It stops with a checkpoint five minutes before the limit; submit it again to go on.
# `vmcshard submit` writes a script that also requeues itself.
#SBATCH --job-name=vmcshard
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@300
#SBATCH --open-mode=append

# Load modules and activate the environment here.

# A device for each core lets the cores sample side by side.
srun --wait=60 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    vmcshard run "$@" --devices "$SLURM_CPUS_PER_TASK"
