"""The subcommands of `mdreduce`."""
