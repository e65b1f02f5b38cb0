"""Running a job: its folder, resuming it, its ranks and child processes, multiruns and sweeps."""
