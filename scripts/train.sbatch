#!/usr/bin/env bash
# One run over two Slurm nodes: sbatch scripts/train.sbatch runs/pick fetch-pick-and-place
# Submitted again, or requeued after preemption, it resumes. All nodes must see the run folder.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --time=00:30:00
#SBATCH --signal=TERM@60
#SBATCH --requeue

run=$1
shift
if [[ -e $run/run.json ]]; then
    srun jaxpar resume "$run" --detect-cluster
else
    srun jaxpar train "$@" --out "$run" --detect-cluster
fi
