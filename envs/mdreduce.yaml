# The environment of jobs under `--sdm conda`, at the versions that requirements.txt pins for this Python.
# They take mdreduce itself from the copy that started the workflow.
channels:
  - conda-forge
dependencies:
  - python =3.11
  - pip
  - pip:
      - diffrax==0.7.2
      - equinox==0.13.8
      - h5py==3.16.0
      - jax==0.10.2
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - mdanalysis==2.11.0
      - ml-dtypes==0.6.0
      - netcdf4==1.7.6
      - numpy==2.4.6
      - numpyro==0.22.0
      - optax==0.2.9
      - pandas==3.1.2
      - pint==0.25.3
      - pydantic==2.14.4
      - pysimdjson==7.0.2
      - pyyaml==6.0.5
      - scipy==1.17.1
      - tqdm==4.70.2
      - xarray==2026.9.0
