# The example: how fast does a standing wave die away in a Lennard-Jones crystal?
# Paths count from the folder that the workflow runs in.
seed: 0

ensembles:
  bar:
    # {run} names the replica. A run's files are joined on step.
    files: ["example/runs/{run}/log.lammps.gz", "example/runs/{run}/velocity.dat.gz"]
    # Our name: the file's column.
    variables: {energy: v_ke_wave, velocity: v_vslab}

fits:
  # The defaults: thermal errors, and an interval from the scatter between replicas.
  ringdown:
    ensemble: bar
    model: oscillator
    observe: energy
    validate: velocity  # predicted and scored, never fitted
    # The mode's mass, its height at the probed slab, and that slab's mass.
    constants: {mass: 768, shape: 0.9, probe_mass: 192}
    priors: {decay_rate: {lognormal: {median: 0.02, sigma: 1}}}

  # Student-t marginals under a Gaussian-process copula: one posterior over all runs.
  ringdown_copula:
    ensemble: bar
    model: oscillator
    observe: energy
    validate: velocity
    constants: {mass: 768, shape: 0.9, probe_mass: 192}
    priors: {decay_rate: {lognormal: {median: 0.02, sigma: 1}}}
    errors: copula
    method: nuts
    pooling: shared

  # The same mode as a stochastic model, fitted to the slab's velocity by a Kalman filter.
  ringdown_sde:
    ensemble: bar
    model: oscillator
    observe: velocity
