"""The names in traces that are not the user's. Opening traces needs these, and none of the schema."""

# What comes along from the files without being named.
ENERGIES = ("kinetic_energy", "potential_energy", "total_energy", "conserved_energy")
# What the traces record about each run, beside its variables.
TEXT_RECORDS = ("files", "sha256", "warnings", "problem", "engine_error", "nonfinite_variable")
NUMBER_RECORDS = ("last_time", "engine_error_time", "nonfinite_time", "stage_time", "blocks", "thermostatted")
