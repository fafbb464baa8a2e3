"""The names in traces that are not the user's. They are kept apart from the schema, which loads slowly."""

# What comes along from the files without being named.
ENERGIES = ("kinetic_energy", "potential_energy", "total_energy", "conserved_energy")
# The variables whose names say what they measure, and so which of a unit style's units they have.
QUANTITIES = dict.fromkeys(("energy", *ENERGIES), "energy") | {
    "velocity": "velocity",
    "position": "length",
    "length": "length",
    "mass": "mass",
    "heat_flux": "heat_flux",
    "temperature": "temperature",
    "bath_temperature": "temperature",
}
# What the traces record about each run, beside its variables.
TEXT_RECORDS = ("files", "sha256", "warnings", "problem", "engine_error", "nonfinite_variable")
TIME_RECORDS = ("last_time", "engine_error_time", "nonfinite_time", "stage_time")
NUMBER_RECORDS = (*TIME_RECORDS, "blocks", "thermostatted")
# These stay with the traces after screening. A variable of the user's may take the place of `volume`.
SOURCE_RUN, VOLUME = "source_run", "volume"


def quantity_named(name: str) -> str:
    """What the variable `name` measures; "" if the name does not tell. Any name_energy is an energy."""
    return QUANTITIES.get(name, "energy" if name.endswith("_energy") else "")
