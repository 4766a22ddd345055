# conda env create -f environment.yml && conda activate srlib && python -m tools.build
name: srlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  # The library
  - cloudpickle>=3.0
  - emcee>=3.1.6
  - formulaic>=1.2
  - joblib>=1.4
  - matplotlib-base>=3.9
  - narwhals>=2.0
  - numpy>=2.0
  - pandas>=2.2
  - scipy>=1.14
  - sympy>=1.13
  - tqdm>=4.66
  # The book
  - ipykernel>=6.29
  - jupyter-book>=1.0.4,<2
  - jupyterlab>=4.2
  - markdownify>=1.1
  # The tests
  - arviz>=0.20
  - dask>=2024.8
  - hatchling>=1.25
  - hypothesis>=6.100
  - mypy>=1.11
  - nbval>=0.11,<0.12
  - polars>=1.20
  - pyarrow>=17
  - pytest>=8.3
  - pytest-xdist>=3.6
  - ruff>=0.14
  - statsmodels>=0.14.4
  - pip
  - pip:
      - import-linter>=2.6
      - playwright>=1.48
      - sphinx-mathjax-offline==0.0.2
      - --editable .
