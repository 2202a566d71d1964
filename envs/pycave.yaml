# PyCave needs Python < 3.11 and torch 1.x, so it cannot share the main environment.
channels:
  - conda-forge
dependencies:
  - python=3.10
  - pytorch-cpu=1.13.1
  - numpy=1.26.4
  - pip
  - pip:
      - pycave==3.2.1
      - pyarrow==17.0.0
      - scikit-learn==1.2.2
      - setuptools<81
