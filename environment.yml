# conda env create -f environment.yml && conda activate srlib && python -m tools.build
name: srlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  # The library
  - cloudpickle>=3.1
  - emcee>=3.1.6
  - formulaic>=1.2.1
  - joblib>=1.6
  - matplotlib-base>=3.11.2
  - narwhals>=2.31
  - numpy>=2.6
  - pandas>=3.1
  - scipy>=1.18.1
  - sympy>=1.14
  - tqdm>=4.70
  # The book
  - ipykernel>=7.4
  - jupyter-book>=1.0.4,<2
  - jupyterlab>=4.7
  - markdownify>=1.2
  # The tests
  - arviz>=1.4
  - dask>=2027.1
  - hatchling>=1.33
  - hypothesis>=6.179
  - mypy>=2.5
  - nbval>=0.11,<0.12
  - polars>=2.2
  - pyarrow>=27
  - pytest>=9.2
  - pytest-xdist>=3.9
  - ruff>=0.17
  - statsmodels>=0.15
  - pip
  - pip:
      - import-linter>=2.18
      - playwright>=1.66
      - sphinx-mathjax-offline==0.0.2
      - --editable .
