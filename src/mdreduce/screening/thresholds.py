"""Every threshold of screening, each with its reason.

All are ratios or counts, so units and system size do not matter. K is a run's median kinetic energy. The
values are checked against the healthy and faulty runs of tests/screening/simulated.py.
"""

# What can be judged, and what is worth keeping
FEWEST_ROWS = 16  # fewer rows do not show the range of a variable
FEWEST_RUNS = 3  # of two runs that differ, either may be the faulty one
ROWS_TO_COMPARE = 96  # each third of a run then gives its noise to about 20%
BLOCKS = 16  # a run's level is followed in this many blocks, so a block averages several swings
LEAST_MARGIN = 0.02  # of the run, cut before a fault's onset, since a fault begins before it shows
LEAST_REMAINDER = 0.1  # of the usual length: a shorter remainder adds little, and is close to the fault
EXPERIMENT_SHARE = 0.25  # of the run: a shorter last stage is more likely an epilogue than the experiment
SAME_LENGTH = 0.01  # runs of one script differ by no more than a last row or two

# What kind of system it is
ISOLATED = 0.3  # noise of the total over that of its parts: near 1 or above under a thermostat, near 0 in NVE
KINETIC_SHARE = 0.01  # K is seldom a smaller share of the total energy, which bounds K where it is not given
FEW_PARTICLES = 0.3  # K fluctuates by √(2/degrees of freedom), so this is about seven atoms

# Events that the input script causes
SAME_MOMENT = 0.07  # of the run: onsets are known to about one block
NEARLY_ALL = 0.9  # of the runs: failures come at random, so what this many do together is intended

# Copies
COPY_PRECISION = 6e-6  # relative: covers single precision, and six digits after a change of unit
COPY_DIGITS = 12  # independent runs agree in this many digits once in 10¹² pairs; 10,000 runs make 5×10⁷

# Wild first rows
MOST_WILD_ROWS = 10  # a longer stretch is a stage of the run
WILD_SHARE = 0.05  # of the run: the same limit for a short run
WILD_DISTANCE = 3  # times the furthest later value: about 10 standard deviations of normal noise
WILD_STEP = 4  # times the largest later step: a ring-down or a resolved relaxation has no such step
SECOND_STEP = 1.5  # times the next steps: a second step this large is a fast relaxation going on

# Blow-ups. The first four are distances from a calm stretch, in multiples of its range.
RUNAWAY = 10  # noise, even with heavy tails, does not stay this far out
BURST = 30  # needed after a history like a random walk's, or for a temperature that comes back
JUMP = 100  # needed where there is little else to go on: a smooth history, or only the last rows
BEYOND_DOUBT = 1000  # no healthy variable jumps this far, however short its history
BEYOND_OPENING = 1.5  # times the whole earlier range: a peak within it is part of the signal
CALM = 1.3  # the last third of a calm stretch widens its range by no more than this
SUDDEN_SHARE = 0.25  # of the whole excursion: one step this large is a jump, not a smooth rise
SMOOTH = 2  # crossings of the median, over √rows: a random walk has fewer, and noise has more
NOISY_CROSSINGS = 12  # with fewer crossings, a history is under six swings and its range means little
CROSSINGS_PER_ROW = 0.35  # caps both for a short history, since white noise crosses in every second row
EXCURSION = 0.2  # of the peak's distance: rows beyond it belong to the excursion
SPIKE_ROWS = 3  # a shorter excursion is a spike of heavy-tailed noise
LAST_ROWS = 10  # an excursion lasts if it reaches into these
HOP_ROWS = 20  # a shorter excursion whose steps have halved is a hop that is still arriving
HOTTER = 1.5  # times the highest earlier temperature: more than latent heat gives
GROWING_NOISE = 5  # times the earlier steps: after a hop to another well the noise is as before
ENERGY_SHARE = 0.1  # of an energy's own size: the stand-in for K where the files do not give it
KICK = 0.05  # of its rise: an energy that then stays within this was kicked, not destabilised
FAR_OUT = 5  # ranges: the time taken to get this far is how long the growth was hidden by noise
STRAY_GAP = 0.1  # of the calm stretch: an outlying row this long before a departure is not part of it
HEATING = 0.5  # ranges above the earlier maximum: after a crash, slight evidence is enough

# Conservation of energy
SUDDEN_LOSS = 0.02  # of K: it shifts the temperature by 1%, about the precision of a fitted rate
STEADY_DRIFT = 0.05  # of K: every integrator drifts a little, so a steady drift is allowed more
ABOVE_NOISE = 3  # standard deviations of the energy exchanged: a thermostat moves the total by less
PRINTED = 1e-6  # relative: an energy printed with six digits can look exactly constant
ONSET_GROWTH = 0.7  # of the fastest growth of the range: the last row with this much is the onset
GRADUAL = 0.5  # of the change: if one block holds more, it is a step and not a drift
ROUGH = 0.5  # times the roughness of K: a stochastic thermostat makes the total about as rough as K
WANDERING = 1.2  # path length over net change: integration error goes one way, a thermostat back and forth
LATE_SHARE = 0.47  # of the change, in the second half: a steady drift has 0.5, and equilibration less
WORSE_CONSERVATION = 20  # times the replicas' change, which scatters by a factor of a few

# Changes of phase
TEMPERATURE_STEP = 0.04  # relative: latent heat gives 10% or more, and part of a sample gives less
LATENT_HEAT = 0.15  # of K: melting takes about kT an atom, which is 0.7 K
STEP_SIGMAS = (3, 4, 6)  # in temperature; in potential energy; and there without K as a yardstick
STEADY_TEMPERATURE = 0.1  # relative: if the temperature moves more, it explains the potential energy
PLATEAU = 3  # blocks: the fewest that show a level to be flat
ON_PLATEAU = 0.2  # of the step: a block this near a level is still on it
BEFORE_ONSET = 0.05  # of the step: the last block this near the first level is the onset
LASTING = (0.7, 1.5)  # of the step: where the run must end, or the step was a passing swing
SHARPNESS = 0.3  # the first plateau's slope over the step's: a relaxation is steepest at its start
FLAT = 1 / 12  # of the step: a slow swing or a random walk wanders by more
EARLY_CHANGE = 0.4  # of the run: after an earlier change, the first state may not be the one intended
SLOW_SHIFT = 0.15  # of an isolated run's temperature: only a change of structure releases this much
USUAL_SHIFT = 0.03  # if most runs shift by this much, that is the relaxation under study
RELEASED = 0.25  # of the shift in K: an `energy` that changes this much may be what causes it
VIOLENT_START = 0.5  # of K: a wave with this much energy strains a crystal past yield
SPENT_WAVE = 0.1  # of K: an `energy` whose median is larger is not one wave's

# Runs unlike their replicas
OUTLIER_SIGMAS = 6  # robust standard deviations: normal scatter stays within it even in 10,000 runs
ENOUGH_RUNS = 10  # fewer runs can agree by chance, so the limit grows as (10/runs)^1.5
COMMON_SPAN = 0.7  # each run is compared over at least this share of its length
OTHER_STATE = 0.25  # of the temperature or K: NVE replicas of a small system start up to 10% apart
PARTS_WAYS = 0.12  # the same for a difference that opens during the run, which the start cannot explain
CLOSING_IN = 0.8  # of its distance at the start: a run that ends nearer is still equilibrating
NO_YARDSTICK = 15  # standard deviations of the noise, where the files give no K
SAME_SPACING = 0.05  # relative: noise depends on the spacing of rows
NOISIER = 1.45  # noise grows as √T, so this is twice the temperature
FAR_NOISIER = 4  # where the temperature is known to be right, noise must differ far more
FROZEN = 0.01  # of the others' noise: the variable has stopped moving
NOISE_ERROR = 1.2  # over √rows: the relative error of a robust standard deviation
STEADY_NOISE = 0.8  # later over earlier noise: thermal noise does not decay with the signal
DECAYED = 1.5  # early over late spread: the signal has decayed enough to show that the noise has not
STEADY_SPREAD = 0.7  # late over middle spread: only thermal motion is left
NOISE_SHARES = (0.01, 0.1)  # of the spread, decaying or steady: less is the predictor's own error

# Runs that settle about another level
COMMON_RESPONSE = 0.5  # correlation between replicas: half of their variance is then a shared response
SETTLED_SHARES = (0.5, 0.25)  # of the run: the longer is more precise, and the shorter sees a later change
SETTLED = 12  # times the wander of the late level: a slow decay or a random walk is off by less
SETTLED_ENERGY = 5  # the same for stored energy, which neither decays nor diffuses
OPENING = 0.02  # of the run: its mean shows how the run was started
OTHER_CENTRE = 0.1  # of the variable's spread: a smaller shift can come from a larger amplitude
STORED_ENERGY = 0.01  # of K: healthy replicas of a thousand atoms lie within 0.3% of one line
CALORIC_SLOPES = (0.5, 3)  # potential over kinetic energy: 1 in a harmonic solid, less in a simple liquid
