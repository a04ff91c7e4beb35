# repo2docker adds these to its own environment, which has JupyterLab and ipywidgets. postBuild installs the rest.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13.0  # PyPI's Linux wheel would bring gigabytes of CUDA libraries
