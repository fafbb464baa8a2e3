# How does the wave's damping grow with its amplitude, and what is left at none?
# mdreduce run --configfile example/amplitudes.yaml
results: results-amplitudes

ensembles:
  # {amplitude} is a condition: 0.1 and 0.4 are screened and fitted apart.
  others:
    files: "example/amplitude_{amplitude}/{run}/log.lammps.gz"
    variables: {energy: v_ke_wave}
  # This folder's name does not give its amplitude, so the ensemble states it.
  bar:
    files: "example/runs/{run}/log.lammps.gz"
    conditions: {amplitude: 0.2}
    variables: {energy: v_ke_wave}

fits:
  damping:
    ensemble: [others, bar]
    model: oscillator
    observe: energy
    constants: {wavelength: 37.85 sigma}
    derive: {sound_speed: "omega * wavelength / (2 * pi)"}
    laws: {decay_rate: {linear: amplitude, at: 0}}
