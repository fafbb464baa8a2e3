# The libraries that jobs use under `--sdm conda`. They take mdreduce from the copy that started the workflow.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - diffrax >=0.7
  - equinox >=0.13
  - jax >=0.10
  - jinja2 >=3.1
  - matplotlib-base >=3.10
  - netcdf4 >=1.7
  - numpy >=2.0
  - numpyro >=0.20
  - optax >=0.2.5
  - pandas >=2.2
  - pint >=0.24
  - polars >=1.20
  - pydantic >=2.11
  - pyedr >=0.8
  - pyyaml >=6.0
  - scipy >=1.13
  - tqdm >=4.66
  - xarray >=2025.1
