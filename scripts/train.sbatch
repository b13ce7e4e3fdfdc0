#!/usr/bin/env bash
# One run over two Slurm nodes: sbatch scripts/train.sbatch fetch-pick-and-place --out runs/pick
# JAX gives each task one GPU, so ask for as many tasks as GPUs.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --time=00:30:00

srun --kill-on-bad-exit=1 jaxpar train "$@" --detect-cluster
